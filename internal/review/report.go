package review

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/changes"
	"github.com/toolhost/toolhost/internal/plaintext"
)

// maxMarkdown keeps a report within GitHub's 65,536 characters for a comment.
const (
	maxMarkdown     = 60_000
	maxMarkdownLine = 2000
)

// A Status is how a tool stands to what it is compared with.
type Status string

// The statuses.
const (
	New     Status = "new"
	Changed Status = "changed"
	Removed Status = "removed"
	Lapsed  Status = "lapsed" // it matches an approval that does not count
	Broken  Status = "broken"
)

// A Finding is how one tool differs.
type Finding struct {
	Name     string       `json:"name"`
	Status   Status       `json:"status"`
	Changes  changes.List `json:"changes"`
	Problems []string     `json:"problems"`
}

// A Report is the tools that differ.
type Report struct {
	// Against names what the tools were compared with.
	Against  string
	Checked  int
	Findings []Finding
}

func (r *Report) add(f Finding) {
	if len(f.Changes)+len(f.Problems) > 0 {
		f.Changes.Sort()
		r.Findings = append(r.Findings, f)
	}
}

func (r *Report) addProblem(name, problem string) {
	if i := slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Name == name }); i >= 0 {
		r.Findings[i].Problems = append(r.Findings[i].Problems, problem)
	} else {
		r.add(Finding{Name: name, Status: Broken, Problems: []string{problem}})
	}
}

// A section is the report's lines of one kind, as a tool's name and a text.
type section struct {
	title string
	lines [][2]string
}

func (r *Report) sections() []section {
	const problems = 1
	all := []section{{title: "Widens"}, {title: "Problems"}, {title: "Narrows"}, {title: "Neither"}}
	place := map[changes.Effect]int{changes.Widens: 0, changes.Narrows: 2, changes.Neither: 3}
	for _, f := range r.Findings {
		for _, change := range f.Changes {
			s := &all[place[change.Effect]]
			s.lines = append(s.lines, [2]string{f.Name, change.Text})
		}
		for _, problem := range f.Problems {
			all[problems].lines = append(all[problems].lines, [2]string{f.Name, problem})
		}
	}
	return slices.DeleteFunc(all, func(s section) bool { return len(s.lines) == 0 })
}

func (r *Report) summary(against string) string {
	if len(r.Findings) == 0 {
		return fmt.Sprintf("%s checked against %s: no differences.", Count(r.Checked, "tool"), against)
	}
	var counts []string
	for _, s := range r.sections() {
		counts = append(counts, fmt.Sprintf("%s %d", strings.ToLower(s.title), len(s.lines)))
	}
	return fmt.Sprintf("%s checked against %s: differences in %d (%s).", Count(r.Checked, "tool"), against, len(r.Findings), strings.Join(counts, ", "))
}

// Count writes a number with its noun.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// WriteText writes the report for a terminal.
func (r *Report) WriteText(w io.Writer) error {
	_, err := fmt.Fprintln(w, r.Lines()+r.summary(plaintext.Line(r.Against)))
	return err
}

// Lines returns the text report without its summary.
func (r *Report) Lines() string {
	var out strings.Builder
	for _, s := range r.sections() {
		fmt.Fprintf(&out, "%s:\n", s.title)
		for _, line := range s.lines {
			fmt.Fprintf(&out, "  %s\n", plaintext.Line(line[0]+": "+line[1]))
		}
	}
	return out.String()
}

// WriteMarkdown writes the report as a pull request comment. If it must be cut to fit, it says so first.
func (r *Report) WriteMarkdown(w io.Writer) error {
	var body strings.Builder
	cut := 0
	for _, s := range r.sections() {
		fmt.Fprintf(&body, "\n#### %s\n\n", s.title)
		for _, line := range s.lines {
			text := plaintext.Line(line[1])
			if len(text) > maxMarkdownLine {
				text = strings.ToValidUTF8(text[:maxMarkdownLine], "") + "..."
			}
			item := fmt.Sprintf("- %s: %s\n", plaintext.Markdown(line[0]), plaintext.Markdown(text))
			fits := body.Len()+len(item) <= maxMarkdown
			if fits {
				body.WriteString(item)
			}
			if !fits || len(plaintext.Line(line[1])) > maxMarkdownLine {
				cut++
			}
		}
	}
	head := "### toolhost review\n\n" + r.summary(plaintext.Markdown(r.Against)) + "\n"
	if cut > 0 {
		head += fmt.Sprintf("\n**This comment is incomplete: %s shortened or left out. Read the text report before you approve.**\n", Count(cut, "line"))
	}
	_, err := io.WriteString(w, head+body.String())
	return err
}

// WriteJSON writes the report for a program. Tools with a widening change come first.
func (r *Report) WriteJSON(w io.Writer) error {
	findings := make([]Finding, len(r.Findings))
	for i, f := range r.Findings {
		f.Changes, f.Problems = append(changes.List{}, f.Changes...), append([]string{}, f.Problems...)
		findings[i] = f
	}
	first := func(f Finding) changes.Effect {
		if len(f.Changes) == 0 {
			return changes.Narrows
		}
		return f.Changes[0].Effect
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(first(a), first(b)) })
	return plaintext.JSON(w, struct {
		Format  int       `json:"toolhost"`
		OK      bool      `json:"ok"`
		Against string    `json:"against"`
		Checked int       `json:"checked"`
		Tools   []Finding `json:"tools"`
	}{1, len(findings) == 0, r.Against, r.Checked, findings})
}
