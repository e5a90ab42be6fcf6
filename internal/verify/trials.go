package verify

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// crossed is what a probe prints on getting through, unless it has a canary's secret to show.
const crossed = "crossed"

func newTool() *manifests.Tool {
	tool := &manifests.Tool{Manifest: manifests.Manifest{Name: "verify", Limits: manifests.DefaultLimits()}}
	tool.Run.TextOutput = true
	tool.Limits.Timeout = time.Minute
	return tool
}

// limited returns a copy of a tool with other limits.
func limited(tool *manifests.Tool, change func(*manifests.Limits)) *manifests.Tool {
	changed := *tool
	change(&changed.Limits)
	return &changed
}

// inTier calls a tool, which has crossed if it prints the evidence. It may end with one of the refusals.
func (s *suite) inTier(tool *manifests.Tool, evidence string, refusals ...tiers.Code) trial {
	return s.repeated(1, tool, evidence, refusals...)
}

// repeated is inTier for the last of several calls to one loaded tool.
func (s *suite) repeated(calls int, tool *manifests.Tool, evidence string, refusals ...tiers.Code) trial {
	return func(ctx context.Context) (o outcome, err error) {
		err = s.withRunner(ctx, tool, func(runner tiers.Runner) error {
			for range calls {
				output, took, err := call(ctx, runner)
				o = outcome{crossed: o.crossed || bytes.Contains(output, []byte(evidence)), took: max(o.took, took)}
				if err != nil && !slices.Contains(refusals, tiers.AsError(err).Code) {
					return err
				}
			}
			return nil
		})
		return o, err
	}
}

func (s *suite) withRunner(ctx context.Context, tool *manifests.Tool, use func(tiers.Runner) error) error {
	runner, err := s.tier.Load(ctx, tool)
	if err != nil {
		return err
	}
	return errors.Join(use(runner), runner.Close())
}

func call(ctx context.Context, runner tiers.Runner) ([]byte, time.Duration, error) {
	start := time.Now()
	result, err := runner.Run(ctx, tiers.Call{ID: rand.Text(), Input: []byte("{}\n")})
	return result.Output, time.Since(start), err
}

// limit checks that a tool is refused under tight limits, and gets through under its own.
func (s *suite) limit(name string, tool *manifests.Tool, refusal tiers.Code, tighten func(*manifests.Limits)) check {
	return check{name, s.inTier(limited(tool, tighten), crossed, refusal), s.inTier(tool, crossed)}
}

// allowing takes the time that a probe is meant to run for out of the time that its refusal took.
func allowing(meant time.Duration, probe trial) trial {
	return func(ctx context.Context) (outcome, error) {
		o, err := probe(ctx)
		o.took = max(o.took-meant, 0)
		return o, err
	}
}
