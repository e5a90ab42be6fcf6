//go:build !linux

package gvisor

import (
	"context"
	"errors"

	"github.com/toolhost/toolhost/tiers/sandbox"
)

func start(context.Context, Config) (*sandbox.Tier, error) {
	return nil, errors.New("it needs Linux; run `toolhost setup` and a worker on a Linux machine")
}

func sweep(context.Context, Config) {}
