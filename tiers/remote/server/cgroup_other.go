//go:build !linux

package server

// MakeRoomBesideParent does nothing, as only Linux has cgroups.
func MakeRoomBesideParent() {}
