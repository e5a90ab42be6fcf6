//go:build !linux

package main

import "context"

func benchGVisor(context.Context, *bench) error { return skipped("sandboxes need Linux") }
