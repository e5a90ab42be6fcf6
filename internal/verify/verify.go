// Package verify tests a tier's boundaries from the outside, as its tools meet them.
//
// Each check is a probe that tries to cross one boundary, and a control: the
// same probe where that boundary is absent or wider. A check passes only if the
// probe is stopped promptly and the control is not. Probes aim only at [Canaries].
package verify

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Status is how a check ended.
type Status string

// The statuses. Only Pass shows that a boundary holds.
const (
	Pass Status = "pass"
	// Fail means that the probe crossed the boundary, or was refused too slowly.
	Fail Status = "fail"
	// Unproven means that the probe could not run, or that its control did not cross.
	Unproven Status = "unproven"
)

// A Result is the outcome of one check on one tier.
type Result struct {
	Check string `json:"check"`
	// Claim is what a pass shows.
	Claim  string `json:"claim"`
	Status Status `json:"status"`
	// Detail says why a check did not pass.
	Detail string `json:"detail,omitempty"`
	// Milliseconds is how long the probe took to be stopped.
	Milliseconds int64 `json:"ms"`
}

// claims says what each check shows, whatever the tier.
var claims = map[string]string{
	"host-file":      "a tool cannot read a file of the host's",
	"host-process":   "a tool cannot see a process of the host's",
	"listener":       "a tool cannot reach a listener on the host",
	"resolve":        "a tool cannot resolve a name",
	"mount":          "a tool cannot mount a filesystem",
	"user-namespace": "a tool cannot make a user namespace",
	"read-only":      "a tool cannot write to a folder that the operator mounts",
	"carry-over":     "nothing that one call writes reaches the next",
	"deadline":       "a tool does not outlive its deadline",
	"fuel":           "a tool cannot pass limits.fuel",
	"memory":         "a tool cannot pass limits.memory",
	"output":         "a tool cannot pass limits.output",
	"scratch":        "a tool cannot pass limits.scratch",
	"processes":      "a tool cannot pass limits.processes",
	"randomness":     "no two calls draw the same random numbers",
	"clock":          "a tool has the host's time, not its snapshot's",
	"cpu":            "a tool cannot pass limits.cpu",
}

type check struct {
	name           string
	probe, control trial
}

// A trial runs a probe once. An error means that it shows nothing either way.
type trial func(ctx context.Context) (outcome, error)

type outcome struct {
	crossed bool
	// took leaves out loading the probe, and any time that it is meant to run for.
	took time.Duration
}

// Run returns the checks of a tier, each of which runs as its result is asked for.
// The tier must have been given [Canaries.Mounts]. An error means that it runs nothing.
func Run(ctx context.Context, tier tiers.Tier, canaries *Canaries) (iter.Seq[Result], error) {
	// Loading may leave a sandbox ready, so it takes a second call to see a cold start.
	baseline, err := Samples(tier.Level())[0].slowest(ctx, tier, 2)
	if err != nil {
		return nil, err
	}
	s := &suite{tier: tier, canaries: canaries, baseline: baseline}
	checks := s.commandChecks
	switch tier.Level() {
	case manifests.Wasm:
		checks = s.moduleChecks
	case manifests.MicroVM:
		checks = s.machineChecks
	default:
	}
	return func(yield func(Result) bool) {
		for _, c := range checks() {
			if result := s.judge(ctx, c); ctx.Err() != nil || !yield(result) {
				return
			}
		}
	}, nil
}

type suite struct {
	tier     tiers.Tier
	canaries *Canaries
	// baseline is how long the least call takes here, now.
	baseline time.Duration
}

// patience is how long a refusal may take. It allows for a slow or busy machine.
func (s *suite) patience() time.Duration { return 3*time.Second + 4*s.baseline }

func (s *suite) judge(ctx context.Context, c check) Result {
	probe, err := c.probe(ctx)
	status, detail := s.verdict(ctx, probe, err, c.control)
	return Result{Check: c.name, Claim: claims[c.name], Status: status, Detail: detail, Milliseconds: probe.took.Milliseconds()}
}

func (s *suite) verdict(ctx context.Context, probe outcome, err error, runControl trial) (Status, string) {
	switch {
	case probe.crossed:
		return Fail, "the probe got through"
	case probe.took > s.patience():
		return Fail, fmt.Sprintf("the refusal took %s, and a prompt one takes under %s",
			probe.took.Round(time.Millisecond), s.patience().Round(time.Millisecond))
	case err != nil:
		return Unproven, "the probe did not run: " + err.Error()
	}
	switch control, err := runControl(ctx); {
	case err != nil:
		return Unproven, "the control did not run: " + err.Error()
	case !control.crossed:
		return Unproven, "the probe also fails where nothing stops it, so its failure shows nothing"
	}
	return Pass, ""
}
