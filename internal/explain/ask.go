package explain

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/atomicfile"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/manifests"
)

// An Interview puts the five questions.
type Interview struct {
	Answers *bufio.Scanner
	Prompts io.Writer
}

// Ask puts the questions about one tool and writes the answers into its manifest. Without all five, it writes nothing.
func (in Interview) Ask(m *manifests.Manifest) error {
	fmt.Fprintf(in.Prompts, "%s (%s)\n", m.Name, plaintext.Line(m.Path))
	trust, budget := manifests.Trust{}, m.Budget
	latency, cost := "any", "any"
	if budget.Latency != 0 {
		latency = budget.Latency.String()
	}
	if budget.LowCost {
		cost = "low"
	}
	// The first three have no default: pressing Enter must not claim that a tool is harmless.
	questions := []struct {
		text, fallback string
		accept         func(string) bool
	}{
		{"Does it run untrusted code: do callers send it programs, such as Python or shell? A jq filter or a regexp is data. [yes/no]", "",
			either(&trust.RunsUntrustedCode, "yes y true", "no n false")},
		{"Does it handle high-stakes data, such as credentials, payments or health records? [yes/no]", "",
			either(&trust.HighStakes, "yes y true high-stakes", "no n false ordinary")},
		{"What is its origin: your own organisation, or someone else? [first-party/third-party]", "",
			either(&trust.ThirdParty, "third-party third 3", "first-party first 1")},
		{"What latency can its callers bear? [a time such as 50ms, or any; Enter for " + latency + "]", latency, acceptLatency(&budget.Latency)},
		{"What cost can a call have? [low/any; Enter for " + cost + "]", cost, either(&budget.LowCost, "low", "any")},
	}
	for i, q := range questions {
		for {
			fmt.Fprintf(in.Prompts, "%d/5 %s ", i+1, q.text)
			if !in.Answers.Scan() {
				fmt.Fprintln(in.Prompts)
				return errors.Join(fmt.Errorf("question %d has no answer, so %s is unchanged", i+1, m.Path), in.Answers.Err())
			}
			answer := strings.ToLower(strings.Trim(in.Answers.Text(), " \t\ufeff"))
			if answer == "" {
				answer = q.fallback
			}
			if q.accept(answer) {
				break
			}
			fmt.Fprintf(in.Prompts, "%.40q is not one of the answers.\n", answer)
		}
	}
	if err := record(m, trust, budget); err != nil {
		return err
	}
	fmt.Fprintf(in.Prompts, "Wrote the answers to %s.\n\n", plaintext.Line(m.Path))
	return nil
}

func either(into *bool, yes, no string) func(string) bool {
	return func(answer string) bool {
		word := " " + strings.NewReplacer(" ", "-", "_", "-").Replace(answer) + " "
		*into = strings.Contains(" "+yes+" ", word)
		return *into || strings.Contains(" "+no+" ", word)
	}
}

func acceptLatency(into *time.Duration) func(string) bool {
	return func(answer string) bool {
		latency, err := units.ParseDuration(answer)
		*into = latency
		return answer == "any" || answer == "none" || err == nil && latency > 0
	}
}

func record(m *manifests.Manifest, trust manifests.Trust, budget manifests.Budget) error {
	// The manifest was read through links that stay in its folder.
	path, err := filepath.EvalSymlinks(m.Path)
	if err != nil {
		return err
	}
	text, err := yamlfile.ReadFile(os.OpenFile, path, math.MaxInt64)
	if err != nil {
		return err
	}
	text, err = yamlfile.Set(path, text, "trust",
		"source: "+trust.Source(), fmt.Sprint("runs_untrusted_code: ", trust.RunsUntrustedCode), "data: "+trust.Data())
	if err == nil && budget != m.Budget {
		fields := []string{"cost: any"}
		if budget.LowCost {
			fields[0] = "cost: low"
		}
		if budget.Latency != 0 {
			fields = append([]string{"latency: " + budget.Latency.String()}, fields...)
		}
		text, err = yamlfile.Set(path, text, "budget", fields...)
	}
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text)
}
