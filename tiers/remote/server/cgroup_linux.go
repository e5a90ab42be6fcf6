package server

import (
	"os"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
)

// MakeRoomBesideParent lets a tier take over the cgroup that this process shares with
// the worker that launched it. If it cannot, the tier says what to do.
func MakeRoomBesideParent() {
	if mounts, err := cgroup.FindMounts(); err == nil {
		if own, err := mounts.Of(os.Getpid()); err == nil {
			_ = own.Vacate(os.Getppid())
		}
	}
}
