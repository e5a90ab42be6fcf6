package lockfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/manifests"
)

// Every line of an entry starts with its tool's name. So a diff needs no
// context, and git's union merge cannot interleave two tools. Git sees a
// conflict where two changes touch, so comments that never change stand between:
// one at each end of an entry, and a heading for each letter, for new tools.
const (
	formatLine = "toolhost-lock-format 1"
	endLine    = "end-of-lock"
	preamble   = `# What reviewers approved. Written by "toolhost approve"; an edit by hand makes it invalid.
# "toolhost review DIR --base GITREF" puts a change to this file into words.
# The letters are headings, so that approvals of different tools merge.
`
)

// Encode returns the file's text. The same entries always give the same text.
func (l Lock) Encode() []byte { return l.encode(nil) }

// encode keeps the tools in order as they are there. A merge can leave two
// neighbours swapped, and moving one back would conflict with the next approval of it.
func (l Lock) encode(order []string) []byte {
	names, placed := l.Names(), map[string]bool{}
	order = slices.DeleteFunc(slices.Clone(order), func(name string) bool { return l[name] == nil })
	for _, name := range order {
		placed[name] = true
	}
	for i, name := range names {
		if placed[name] {
			names[i], order = order[0], order[1:]
		}
	}

	var out bytes.Buffer
	out.WriteString(preamble + formatLine + "\n")
	heading := byte('a')
	headingsUpTo := func(letter byte) {
		for ; heading <= min(letter, 'z'); heading++ {
			fmt.Fprintf(&out, "# %c\n", heading)
		}
	}
	for _, name := range names {
		headingsUpTo(strings.ToLower(name)[0])
		fmt.Fprintf(&out, "# ---- %s ----\n", name)
		for _, fact := range l[name].sealedLines() {
			fmt.Fprintf(&out, "%s  %-17s  %s\n", name, fact.field, encodeValue(fact.value))
		}
		fmt.Fprintf(&out, "# end of %s\n", name)
	}
	headingsUpTo('z')
	out.WriteString(endLine + "\n")
	return out.Bytes()
}

// Names returns the tools, sorted.
func (l Lock) Names() []string {
	return slices.SortedFunc(maps.Keys(l), func(a, b string) int {
		return cmp.Or(strings.Compare(strings.ToLower(a), strings.ToLower(b)), strings.Compare(a, b))
	})
}

// sealedLines ends in a checksum. It is no defence against a forger; it catches
// damage, and a merge of two approvals of one tool into a third that nobody gave.
func (e *Entry) sealedLines() lineList {
	lines := e.lines()
	return append(lines, line{"checksum", string(digest("toolhost entry 1", e.Name, lines))[len("sha256:"):][:16]})
}

// encodeValue marks a value's indentation with ". ", so that the spaces between columns mean nothing.
func encodeValue(value string) string {
	text := strings.TrimLeft(value, " ")
	indent := len(value) - len(text)
	if text == "" || indent%2 != 0 || text[0] == '.' || text[0] == '"' && indent == 0 ||
		strings.HasSuffix(text, " ") || strings.ContainsFunc(text, plaintext.Hidden) {
		return plaintext.Quote(value)
	}
	return strings.Repeat(". ", indent/2) + text
}

func decodeValue(text string) (string, error) {
	if strings.HasPrefix(text, `"`) {
		return strconv.Unquote(text)
	}
	rest := text
	for strings.HasPrefix(rest, ". ") {
		rest = rest[2:]
	}
	return strings.Repeat(" ", len(text)-len(rest)) + rest, nil
}

// A block is one tool's lines, with their numbers in the file.
type block struct {
	name    string
	lines   lineList
	numbers []int
}

// Parse reads a lock file. One fault anywhere makes all of it an error.
func Parse(path string, data []byte) (Lock, error) {
	lock, _, err := parse(path, data)
	return lock, err
}

func parse(path string, data []byte) (_ Lock, order []string, _ error) {
	text, err := yamlfile.Text(path, data)
	if err != nil {
		return nil, nil, err
	}
	blocks, fault := splitBlocks(string(text))
	lock := make(Lock, len(blocks))
	for _, b := range blocks {
		order = append(order, b.name)
		if lock[b.name], fault = parseEntry(b); fault != nil {
			fault.Message = fmt.Sprintf("the entry for %.60q is damaged, edited or half merged: %s; "+
				"restore the file from version control, or keep one side of the merge and approve the tool again", b.name, plaintext.Line(fault.Message))
			break
		}
	}
	if fault != nil {
		fault.Path = path
		return nil, nil, fault
	}
	return lock, order, nil
}

func splitBlocks(text string) (blocks []*block, fault *yamlfile.Error) {
	number, started, ended := 0, false, false
	fail := func(format string, args ...any) ([]*block, *yamlfile.Error) {
		return nil, &yamlfile.Error{Line: number, Message: fmt.Sprintf(format, args...)}
	}
	const restore = "restore the file from version control"
	byName := map[string]*block{}
	for row := range strings.Lines(text) {
		number++
		row = strings.Trim(row, " \t\n")
		name, rest, _ := strings.Cut(row, " ")
		field, encoded, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
		switch {
		case row == "" || row[0] == '#':
		case !started && row == formatLine:
			started = true
		case !started && strings.HasPrefix(formatLine, name+" "):
			return fail("the lock has format %.20q, and this toolhost reads format 1; upgrade toolhost", rest)
		case !started:
			return fail("this is not a lock file, which starts with %q; %s", formatLine, restore)
		case ended:
			return fail("there is text after %q; %s", endLine, restore)
		case row == endLine:
			ended = true
		default:
			value, err := decodeValue(strings.TrimLeft(encoded, " "))
			if err != nil || encoded == "" || !manifests.ValidName(name) {
				return fail("this line is damaged or cut short; %s", restore)
			}
			b := byName[name]
			if b == nil {
				b = &block{name: name}
				byName[name], blocks = b, append(blocks, b)
			}
			b.lines, b.numbers = append(b.lines, line{field, value}), append(b.numbers, number)
		}
	}
	if !ended {
		return fail("the file is empty or cut short, as it does not end with %q; %s", endLine, restore)
	}
	return blocks, nil
}

func parseEntry(b *block) (*Entry, *yamlfile.Error) {
	fail := func(i int, format string, args ...any) (*Entry, *yamlfile.Error) {
		return nil, &yamlfile.Error{Line: b.numbers[min(i, len(b.numbers)-1)], Message: fmt.Sprintf(format, args...)}
	}
	e := &Entry{}
	e.Name = b.name
	var description []string
	for i, l := range b.lines {
		if err := e.set(l); err != nil {
			return fail(i, "%.60s: %.200v", l.field, err.Error())
		}
		if l.field == "description" {
			description = append(description, l.value)
		}
	}
	e.Description = strings.Join(description, "\n")

	want := e.sealedLines()
	for i := range max(len(want), len(b.lines)) {
		if i >= len(want) || i >= len(b.lines) || want[i].field != b.lines[i].field {
			return fail(i, "a line is missing or repeated here")
		}
		if want[i] != b.lines[i] {
			return fail(i, "its %s does not match the rest", want[i].field)
		}
	}
	for _, schema := range []json.RawMessage{e.InputSchema, e.OutputSchema} {
		if schema != nil && !json.Valid(schema) {
			return fail(0, "a schema is not JSON")
		}
	}
	if x := e.Exception; x != nil && (x.Reason == "" || len(x.Approvals) == 0) {
		return fail(len(b.lines), "its exception needs a reason and an approver")
	}
	return e, nil
}
