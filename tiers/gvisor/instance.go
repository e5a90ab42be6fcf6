//go:build linux

package gvisor

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
)

// What is in an instance's folder.
const (
	recordFile     = "instance.json"
	shimConfigFile = "runsc.toml"
	runscDir       = "runsc"
	stateDir       = "state"
)

// maxRunDir leaves room, in a socket's 107 bytes, for /<instance>/runsc/toolhost/runsc-<sandbox>.sock.
const maxRunDir = 48

var instanceName = regexp.MustCompile(`^[0-9a-f]{10}$`)

// An instance is the folder of one running tier, locked for as long as that
// lives. Its name is in the name of every container and cgroup that the tier makes.
type instance struct {
	record
	id   string
	dir  string
	lock *os.File
}

// A record says where an instance has things outside its folder. It is written before there are any.
type record struct {
	Version int `json:"version"`
	// Cgroup is the group beneath which the instance has its own.
	Cgroup cgroup.Group `json:"cgroup"`
	// Address is the operator's containerd, if it uses one.
	Address string `json:"address,omitempty"`
}

func (in *instance) path(names ...string) string {
	return filepath.Join(in.dir, filepath.Join(names...))
}

// cgroupName is the name of the instance's cgroup, or with "-" and a serial number that of a sandbox's.
func cgroupName(id string) string { return "toolhost-" + id }

// lockRunDir keeps others from seeing a folder that has been made but not yet locked.
// It returns the path as the table of mounts spells it.
func lockRunDir(runDir string) (path string, lock *os.File, err error) {
	if path, err = filepath.Abs(runDir); err != nil {
		return "", nil, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", nil, err
	}
	lock, err = lockDir(path, 0)
	return path, lock, err
}

// sweep clears the instances whose processes are gone.
func sweep(ctx context.Context, config Config) {
	runDir, lock, err := lockRunDir(config.RunDir)
	if err != nil {
		return // there are none, or they are not this user's to clear
	}
	orphans := claimOrphans(runDir)
	lock.Close()
	for _, orphan := range orphans {
		config.Logger.Info("clearing the sandboxes of a process that was killed", "folder", orphan.dir)
		if err := orphan.clear(ctx); err != nil {
			config.Logger.Warn("they could not all be cleared; the next start tries again", "folder", orphan.dir, "error", err)
		}
	}
}

func newInstance(runDir string, r record) (*instance, error) {
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, err
	}
	runDir, lock, err := lockRunDir(runDir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if len(runDir) > maxRunDir {
		return nil, fmt.Errorf("the path %s is too long to have sockets beneath it; choose one of at most %d bytes", runDir, maxRunDir)
	}
	var id [5]byte
	_, _ = rand.Read(id[:]) // it never fails
	r.Version = 1
	in := &instance{record: r, id: hex.EncodeToString(id[:])}
	in.dir = filepath.Join(runDir, in.id)
	text, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(in.dir, 0o700); err != nil {
		return nil, err
	}
	if err = os.WriteFile(in.path(recordFile), text, 0o600); err == nil {
		in.lock, err = lockDir(in.dir, unix.LOCK_NB)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(in.dir))
	}
	return in, nil
}

// claimOrphans locks each instance that nobody holds. It leaves alone whatever it does not recognise.
func claimOrphans(runDir string) (orphans []*instance) {
	entries, _ := os.ReadDir(runDir)
	for _, entry := range entries {
		in := &instance{id: entry.Name(), dir: filepath.Join(runDir, entry.Name())}
		if !entry.IsDir() || !instanceName.MatchString(in.id) {
			continue
		}
		var err error
		if in.lock, err = lockDir(in.dir, unix.LOCK_NB); err != nil {
			continue
		}
		// A record says what to kill, so one that another user could have written is not believed.
		var info unix.Stat_t
		ours := unix.Fstat(int(in.lock.Fd()), &info) == nil && int(info.Uid) == os.Geteuid() && info.Mode&0o077 == 0
		if text, err := os.ReadFile(in.path(recordFile)); !ours || err != nil || json.Unmarshal(text, &in.record) != nil || in.Version != 1 {
			in.lock.Close()
			continue
		}
		orphans = append(orphans, in)
	}
	return orphans
}

func lockDir(dir string, flags int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), unix.LOCK_EX|flags)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// clear removes all that the instance has made. The record goes last, so that a failure can be tried again.
func (in *instance) clear(ctx context.Context) error {
	defer in.lock.Close()
	if in.Address != "" {
		if err := removeContainers(ctx, in.Address, in.id); err != nil {
			return err
		}
	}
	// A private containerd, its shims and their sandboxes are all in these.
	if err := in.Cgroup.RemoveChildren(cgroupName(in.id)); err != nil {
		return err
	}
	bundles, _ := os.ReadDir(in.path(stateDir, bundlesDir))
	for _, bundle := range bundles {
		removeSocket(shimSocket(in.path(stateDir, bundlesDir, bundle.Name())))
	}
	if err := mount.UnmountRecursive(in.dir, unix.MNT_DETACH); err != nil {
		return err
	}
	entries, _ := os.ReadDir(in.dir)
	for _, entry := range entries {
		if entry.Name() != recordFile {
			if err := os.RemoveAll(in.path(entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(in.dir)
}
