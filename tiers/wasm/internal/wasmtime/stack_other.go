//go:build cgo && !unix

package wasmtime

// checkThreadStack has nothing to check: Go's linker gives Windows threads 2 MiB.
func checkThreadStack() error { return nil }
