//go:build !linux

package main

import "context"

func serveIfDriver() {}

func benchDriver(context.Context, *bench) error { return skipped("the driver process needs Linux") }
