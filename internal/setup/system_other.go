//go:build !linux

package setup

import (
	"context"
	"errors"
)

func runInside(context.Context, string, []string) error { return errors.ErrUnsupported }

func useCommonUmask() (restore func()) { return func() {} }
