//go:build !cgo

package main

import "context"

func newQuickJSEachCall(context.Context) (func() error, error) {
	return nil, skipped("Wasmtime needs cgo")
}
