package verify

import (
	"context"
	"errors"
	"time"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A Sample is a tool that does next to nothing. Running it shows that a tier works.
type Sample struct {
	// Kind is the sort of tool, such as "a shell command".
	Kind string
	tool *manifests.Tool
}

// Samples returns one of each sort of tool that a tier runs, the simplest first.
func Samples(level manifests.Tier) []Sample {
	wasm := Sample{"a Wasm module", module(crossed, sayText(crossed))}
	if level == manifests.Wasm {
		return []Sample{wasm}
	}
	python := command("")
	python.Run.Command, python.Run.Image = []string{"python3", "-c", "input(); print('crossed')"}, imageref.Python
	return []Sample{{"a shell command", command("echo crossed")}, {"Python", python}, wasm}
}

// Run returns how long one call took, not counting the time to load the tool.
func (s Sample) Run(ctx context.Context, tier tiers.Tier) (time.Duration, error) {
	return s.slowest(ctx, tier, 1)
}

func (s Sample) slowest(ctx context.Context, tier tiers.Tier, calls int) (time.Duration, error) {
	o, err := (&suite{tier: tier}).repeated(calls, s.tool, crossed)(ctx)
	if err == nil && !o.crossed {
		err = errors.New("it ran, but its output was lost")
	}
	return o.took, err
}
