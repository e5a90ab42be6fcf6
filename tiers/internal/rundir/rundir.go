//go:build linux

// Package rundir gives each running tier a folder, with the record by which another process can clear up after it.
package rundir

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
)

const recordFile = "instance.json"

// maxPath leaves room, in a socket's 107 bytes, for /<instance>/runsc/toolhost/runsc-<sandbox>.sock.
const maxPath = 48

var instanceName = regexp.MustCompile(`^[0-9a-f]{10}$`)

// An Instance is the folder of one running tier, locked for as long as that
// lives. Its ID is in the name of every container and cgroup that the tier makes.
type Instance struct {
	Record
	ID   string
	Dir  string
	lock *os.File
}

// A Record says where an instance has things outside its folder. It is written before there are any.
type Record struct {
	Version int `json:"version"`
	// Kind is the tier that knows how to clear it. Empty is gVisor.
	Kind string `json:"kind,omitempty"`
	// Cgroup is the group beneath which the instance has its own.
	Cgroup cgroup.Group `json:"cgroup"`
	// Address is the operator's containerd, if it uses one.
	Address string `json:"address,omitempty"`
}

// Path names a file in the folder.
func (in *Instance) Path(names ...string) string {
	return filepath.Join(in.Dir, filepath.Join(names...))
}

// CgroupName is the name of an instance's cgroup, or with "-" and a serial number that of a sandbox's.
func CgroupName(id string) string { return "toolhost-" + id }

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

// New makes an instance's folder in runDir.
func New(runDir string, r Record) (*Instance, error) {
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, err
	}
	runDir, lock, err := lockRunDir(runDir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if len(runDir) > maxPath {
		return nil, fmt.Errorf("the path %s is too long to have sockets beneath it; choose one of at most %d bytes", runDir, maxPath)
	}
	var id [5]byte
	_, _ = rand.Read(id[:]) // it never fails
	r.Version = 1
	in := &Instance{Record: r, ID: hex.EncodeToString(id[:])}
	in.Dir = filepath.Join(runDir, in.ID)
	text, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(in.Dir, 0o700); err != nil {
		return nil, err
	}
	if err = os.WriteFile(in.Path(recordFile), text, 0o600); err == nil {
		in.lock, err = lockDir(in.Dir, unix.LOCK_NB)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(in.Dir))
	}
	return in, nil
}

// Sweep calls remove for each instance of a kind whose process is gone. It leaves alone whatever it does not recognise.
func Sweep(runDir, kind string, log *slog.Logger, remove func(*Instance) error) {
	runDir, lock, err := lockRunDir(runDir)
	if err != nil {
		return // there are none, or they are not this user's to clear
	}
	orphans := claimOrphans(runDir, kind)
	lock.Close()
	for _, orphan := range orphans {
		log.Info("clearing the sandboxes of a process that was killed", "folder", orphan.Dir)
		if err := remove(orphan); err != nil {
			log.Warn("they could not all be cleared; the next start tries again", "folder", orphan.Dir, "error", err)
		}
	}
}

func claimOrphans(runDir, kind string) (orphans []*Instance) {
	entries, _ := os.ReadDir(runDir)
	for _, entry := range entries {
		in := &Instance{ID: entry.Name(), Dir: filepath.Join(runDir, entry.Name())}
		if !entry.IsDir() || !instanceName.MatchString(in.ID) {
			continue
		}
		var err error
		if in.lock, err = lockDir(in.Dir, unix.LOCK_NB); err != nil {
			continue
		}
		// A record says what to kill, so one that another user could have written is not believed.
		var info unix.Stat_t
		ours := unix.Fstat(int(in.lock.Fd()), &info) == nil && int(info.Uid) == os.Geteuid() && info.Mode&0o077 == 0
		if text, err := os.ReadFile(in.Path(recordFile)); !ours || err != nil || json.Unmarshal(text, &in.Record) != nil || in.Version != 1 || in.Kind != kind {
			in.Unlock()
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

// Unlock leaves whatever is still there to the next [Sweep].
func (in *Instance) Unlock() { in.lock.Close() }

// RemoveCgroups kills all that is in the instance's cgroups, and removes them.
func (in *Instance) RemoveCgroups() error { return in.Cgroup.RemoveChildren(CgroupName(in.ID)) }

// Remove removes the folder. The record goes last, so that a failure can be tried again.
func (in *Instance) Remove() error {
	entries, _ := os.ReadDir(in.Dir)
	for _, entry := range entries {
		if entry.Name() != recordFile {
			if err := os.RemoveAll(in.Path(entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(in.Dir)
}
