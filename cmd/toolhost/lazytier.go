package main

import (
	"context"
	"sync"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A lazyTier starts its tier for the first tool that needs it, so that a host
// with only Wasm tools starts no daemon and needs no root. After a failure the
// next load tries again, and so finds what `toolhost setup` has since installed.
type lazyTier struct {
	level manifests.Tier
	start func(context.Context) (tiers.Tier, error)

	mu   sync.Mutex
	tier tiers.Tier
}

func (l *lazyTier) Level() manifests.Tier { return l.level }

func (l *lazyTier) Load(ctx context.Context, tool *manifests.Tool) (tiers.Runner, error) {
	tier, err := l.started(ctx)
	if err != nil {
		return nil, err
	}
	return tier.Load(ctx, tool)
}

// Emulated implements [tiers.Emulator]. Only a microVM can be, and it takes starting the tier to tell.
func (l *lazyTier) Emulated() bool {
	if l.level != manifests.MicroVM {
		return false
	}
	tier, _ := l.started(context.Background())
	emulator, known := tier.(tiers.Emulator)
	return !known || emulator.Emulated()
}

func (l *lazyTier) started(ctx context.Context) (tiers.Tier, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tier == nil {
		tier, err := l.start(ctx)
		if err != nil {
			return nil, err
		}
		l.tier = tier
	}
	return l.tier, nil
}

func (l *lazyTier) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tier == nil {
		return nil
	}
	return l.tier.Close()
}
