//go:build !linux

package microvm

import (
	"context"
	"errors"

	"github.com/toolhost/toolhost/tiers/sandbox"
)

var errNotLinux = errors.New("it needs Linux; run `toolhost setup` and a worker on a Linux machine")

func start(context.Context, Config) (*sandbox.Tier, error) { return nil, errNotLinux }

func explain(context.Context, Config) (string, error) { return "", errNotLinux }

func sweep(Config) {}
