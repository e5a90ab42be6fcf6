package privilege

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// copiesDir is where the copies are, in memory and only within the view. On the host it stays empty.
const copiesDir = "/var/lib/toolhost/view"

// A View is the host's files as they are, but for those that an account needs and may not read. In
// place of each it has a copy, and a folder that is closed to the account holds only what is wanted.
// It is a mount namespace, kept by one thread of a process that stays root, and changes nothing on the host.
type View struct {
	account *Account
	homes   map[string]int // a descriptor of each, by its real path
	named   []string       // the same, as they were given
	thread  string
	jobs    chan func()
	// absent is why there can be no view here.
	absent error

	mu      sync.Mutex
	copies  *os.Root
	device  uint64                 // of the copies
	copied  map[string]fs.FileInfo // the original of each
	mounted map[string]bool
}

// NewView starts a view in which homes, the account's own folders, are the real ones.
func NewView(a *Account, homes []string) *View {
	v := &View{account: a, named: homes, homes: map[string]int{}, jobs: make(chan func()), copied: map[string]fs.FileInfo{}, mounted: map[string]bool{}}
	go v.keep()
	v.absent = v.inside(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		// From here the host's mounts come in, and none goes out.
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return err
		}
		for _, home := range homes {
			if home, err = filepath.EvalSymlinks(home); err == nil {
				v.homes[home], err = unix.Open(home, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			}
			if err != nil {
				return err
			}
		}
		v.thread = fmt.Sprintf("/proc/%d/task/%d", os.Getpid(), unix.Gettid())
		return v.mountCopies()
	})
	return v
}

func (v *View) keep() {
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() { // /proc/self shows this thread's mounts, so another is taken
		locked := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			close(locked)
			v.keep()
		}()
		<-locked
		runtime.UnlockOSThread()
		return
	}
	for job := range v.jobs {
		job()
	}
}

func (v *View) inside(job func() error) error {
	done := make(chan error)
	v.jobs <- func() { done <- job() }
	return <-done
}

func (v *View) mountCopies() (err error) {
	if err := os.MkdirAll(copiesDir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("toolhost", copiesDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700"); err != nil {
		return err
	}
	var info unix.Stat_t
	if err := unix.Stat(copiesDir, &info); err != nil {
		return err
	}
	v.device = info.Dev
	v.copies, err = os.OpenRoot(copiesDir)
	return err
}

// Refresh brings the view up to date, and returns what to give to [Enter]. Where there can
// be no view, that is empty, and it is an error if the account cannot read all that is wanted.
func (v *View) Refresh(wanted Wanted) (thread string, _ error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	wanted.Paths = slices.Concat(wanted.Paths, v.named)
	if v.absent != nil {
		return "", v.check(wanted)
	}
	wanted.Paths = append(wanted.Paths, ".")
	p := newPlan(v.account, wanted, v.homes)
	tops, all := p.lent()
	var errs []error
	for _, path := range all {
		// What has changed under our hands is left for next time.
		if err := v.copy(path, p.nodes[path]); err != nil && !errors.Is(err, fs.ErrNotExist) && len(errs) == 0 {
			errs = append(errs, fmt.Errorf("cannot lend %s to user %d: %w", path, v.account.UID, err))
		}
	}
	errs = append(errs, v.inside(func() error { return v.mount(tops) }))
	for _, path := range slices.Backward(slices.Sorted(maps.Keys(v.copied))) {
		if _, found := slices.BinarySearch(all, path); !found && v.copies.RemoveAll(path[1:]) == nil {
			delete(v.copied, path)
		}
	}
	return v.thread, errors.Join(errs...)
}

func (v *View) check(wanted Wanted) error {
	wanted.Paths = slices.DeleteFunc(wanted.Paths, func(path string) bool { _, err := os.Stat(path); return err != nil })
	if tops, _ := newPlan(v.account, wanted, v.homes).lent(); len(tops) > 0 {
		return fmt.Errorf("user %d cannot read %s, and there can be no mount namespace to lend it in (%w); let that user read it", v.account.UID, tops[0], v.absent)
	}
	return nil
}

func (v *View) copy(path string, info fs.FileInfo) error {
	name, old := path[1:], v.copied[path]
	if old != nil && (old.IsDir() && info.IsDir() || unchanged(old, info)) {
		if _, err := v.copies.Lstat(name); err == nil {
			return nil
		}
	}
	if old != nil && old.IsDir() != info.IsDir() {
		_ = v.copies.RemoveAll(name)
	}
	if err := v.copies.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	const next = "next"
	_ = v.copies.Remove(next)
	var err error
	switch info.Mode().Type() {
	case fs.ModeDir:
		err = errors.Join(v.copies.MkdirAll(name, 0o700), v.copies.Lchown(name, 0, v.account.Groups[0]), v.copies.Chmod(name, 0o750|info.Mode()&fs.ModeSticky))
	case fs.ModeSymlink:
		var target string
		if target, err = os.Readlink(path); err == nil {
			err = errors.Join(v.copies.Symlink(target, next), v.copies.Rename(next, name))
		}
	default:
		if err = v.copyFile(path, info, next); err == nil {
			err = v.copies.Rename(next, name)
		}
	}
	if err == nil {
		v.copied[path] = info
	}
	return err
}

func unchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Sys().(*syscall.Stat_t).Ctim == b.Sys().(*syscall.Stat_t).Ctim
}

// copyFile reads only the file that was planned, at the real path that was planned, whatever has been swapped in since.
func (v *View) copyFile(path string, planned fs.FileInfo, name string) error {
	handle, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer handle.Close()
	link := fmt.Sprint("/proc/self/fd/", handle.Fd())
	at, _ := os.Readlink(link)
	if info, err := handle.Stat(); err != nil || at != path || !os.SameFile(info, planned) || !info.Mode().IsRegular() {
		return fs.ErrNotExist
	}
	from, err := os.Open(link)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := v.copies.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, io.LimitReader(from, planned.Size()))
	return errors.Join(err, to.Chown(0, v.account.Groups[0]), to.Chmod(0o640|planned.Mode()&0o100), to.Close(),
		v.copies.Chtimes(name, time.Time{}, planned.ModTime()))
}

// mount runs inside the view. A mount is lost when the host replaces what it covers, so each is checked.
func (v *View) mount(tops []string) (err error) {
	for path := range v.mounted {
		if _, found := slices.BinarySearch(tops, path); !found {
			v.unmount(path)
		}
	}
	for _, path := range tops {
		if source := filepath.Join(copiesDir, path); v.copied[path] != nil && !same(source, path) {
			v.unmount(path)
			if failure := unix.Mount(source, path, "", unix.MS_BIND, ""); failure != nil && !errors.Is(failure, fs.ErrNotExist) {
				err = fmt.Errorf("cannot lend %s to user %d: %w", path, v.account.UID, failure)
			}
			v.mounted[path] = true
		}
	}
	for home, fd := range v.homes {
		if source := fmt.Sprint("/proc/self/fd/", fd); v.copied[home] != nil && !same(source, home) {
			err = errors.Join(err, unix.Mount(source, home, "", unix.MS_BIND, ""))
		}
	}
	return err
}

func (v *View) unmount(path string) {
	var info unix.Stat_t
	if unix.Lstat(path, &info) == nil && info.Dev == v.device {
		_ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	delete(v.mounted, path)
}

func same(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return first != nil && second != nil && os.SameFile(first, second)
}

// Enter moves all of this process, which must still be root, into the view that a thread keeps.
// Its mounts are then another namespace's, on which the kernel honours no setuid bit.
func Enter(thread string) error {
	here, err := syscall.Getwd()
	if err != nil {
		here = "/"
	}
	// This is never closed, so the view outlasts the thread.
	if _, err := unix.Open(thread+"/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	if err := unix.Chroot(thread + "/root"); err != nil {
		return err
	}
	return os.Chdir(here)
}
