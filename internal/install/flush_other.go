//go:build !linux

package install

// flush has nothing to protect here: only Linux runs what is installed.
func flush(string) error { return nil }
