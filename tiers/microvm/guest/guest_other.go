//go:build !linux

package guest

// RunIfBooted does nothing, as a guest is Linux.
func RunIfBooted() {}
