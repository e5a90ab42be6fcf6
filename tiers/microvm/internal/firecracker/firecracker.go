//go:build linux

// Package firecracker runs guests on Firecracker, always under its jailer and with its seccomp filters on.
//
// It uses the API client of firecracker-go-sdk, but not the SDK's Machine, which
// turns seccomp off, sends a pre-boot request after a restore and cannot set a jail's limits.
package firecracker

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

// A Monitor is a [vmm.Monitor].
type Monitor struct {
	// Version is Firecracker's, as it was found.
	Version string

	// These may be links, which an upgrade moves.
	firecracker, jailer string
	mounts              cgroup.Mounts

	// copies is a folder on the jails' filesystem, for files that cannot be linked to where they are.
	copies  string
	copying sync.Mutex
}

// Find returns the Firecracker that lookPath finds, if its release is supported. Its cells must be beneath workDir.
func Find(ctx context.Context, lookPath func(string) (string, error), workDir string, mounts cgroup.Mounts) (_ *Monitor, err error) {
	m := &Monitor{mounts: mounts, copies: workDir}
	if m.firecracker, err = lookPath("firecracker"); err == nil {
		m.jailer, err = lookPath("jailer")
	}
	if err != nil {
		return nil, fmt.Errorf("firecracker and jailer are not both on PATH (install a release from %s)", supported)
	}
	m.Version, err = m.checkVersion(ctx)
	return m, err
}

const supported = "1.14 to 1.16"

var versionLine = regexp.MustCompile(`(?m)^(?:Firecracker|Jailer) v((\d+)\.(\d+)\.\d+)`)

func (m *Monitor) checkVersion(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var versions [2]string
	for i, program := range []string{m.firecracker, m.jailer} {
		text, err := install.Output(exec.CommandContext(ctx, program, "--version"))
		if err == nil {
			versions[i], err = parseVersion(text)
		}
		if err != nil {
			return "", fmt.Errorf("%s: %w", program, err)
		}
	}
	if versions[0] != versions[1] {
		return "", fmt.Errorf("firecracker is %s and its jailer %s; install both from one release", versions[0], versions[1])
	}
	return versions[0], nil
}

// parseVersion returns the version in what --version prints, if it is one that works.
func parseVersion(text []byte) (string, error) {
	match := versionLine.FindSubmatch(text)
	if match == nil {
		return "", fmt.Errorf("its version is not in %.80q", text)
	}
	version := string(match[1])
	switch minor, _ := strconv.Atoi(string(match[3])); {
	case string(match[2]) != "1" || minor < 14 || minor > 16:
		return "", fmt.Errorf("it is %s; install a release from %s", version, supported)
	case version == "1.16.0":
		return "", fmt.Errorf("in %s vsock can be dead after a restore; install 1.16.1", version)
	}
	return version, nil
}

// Identity implements [vmm.Monitor].
func (m *Monitor) Identity() string { return vmm.Stamp(m.firecracker) }

// Stream implements [vmm.Monitor].
func (*Monitor) Stream() string { return wake.Vsock }

// Overhead implements [vmm.Monitor]. It has room for the jailer's copy of the program, and for reading the disks.
func (*Monitor) Overhead() int64 { return 32 << 20 }

// Charge implements [vmm.Monitor].
func (*Monitor) Charge(bytes int64) int64 { return bytes }

// cgroupArgs keep the jailer from moving Firecracker out of the cell's cgroup, where the limits are.
// On v2 it would otherwise move it to a group named after the program, if there were one.
func (m *Monitor) cgroupArgs(group cgroup.Group) []string {
	for _, mount := range m.mounts {
		if below, err := filepath.Rel(mount.Mountpoint, group.Unified()); mount.FSType == "cgroup2" && err == nil && filepath.IsLocal(below) {
			return []string{"--cgroup-version", "2", "--parent-cgroup", below}
		}
	}
	return []string{"--cgroup-version", "1"}
}
