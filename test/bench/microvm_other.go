//go:build !linux

package main

import "context"

func benchMicroVM(context.Context, *bench) error { return skipped("microVMs need Linux") }
