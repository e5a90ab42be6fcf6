package privilege

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// What a mode can allow.
const (
	mayRead   = 4
	mayWrite  = 2
	maySearch = 1
	maxLinks  = 40
)

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// may goes by the mode alone.
func (a *Account) may(info fs.FileInfo, wanted fs.FileMode) bool {
	mode := info.Mode().Perm()
	if owner(info) == a.UID {
		mode >>= 6
	} else if slices.Contains(a.Groups, int(info.Sys().(*syscall.Stat_t).Gid)) {
		mode >>= 3
	}
	return mode&wanted == wanted
}

// owns and controls take a nil Account for anyone but root.
func (a *Account) owns(info fs.FileInfo) bool {
	return a == nil && owner(info) != 0 && owner(info) != os.Geteuid() || a != nil && owner(info) == a.UID
}

func (a *Account) controls(path string, info fs.FileInfo) bool {
	// With an access list, the group's bits are the most that it gives to any user or group that it names.
	if info.Mode()&0o020 != 0 {
		if _, err := unix.Getxattr(path, "system.posix_acl_access", nil); err == nil {
			return true
		}
	}
	if a == nil {
		return a.owns(info) || info.Mode()&0o002 != 0 || info.Mode()&0o020 != 0 && info.Sys().(*syscall.Stat_t).Gid != 0
	}
	return a.owns(info) || a.may(info, mayWrite)
}

// follow goes along a path as the kernel would, and shows visit each folder, link and file on the way
// by its real path. It returns the real path of the end, and stops at visit's first error.
func follow(path string, visit func(actual string, info fs.FileInfo) error) (string, error) {
	if !filepath.IsAbs(path) {
		here, err := syscall.Getwd()
		if err != nil {
			return "", err
		}
		path = here + "/" + path
	}
	at, rest, links := "/", strings.Split(path, "/"), 0
	for len(rest) > 0 {
		name := rest[0]
		next := filepath.Join(at, name)
		if rest = rest[1:]; name == "" || name == "." || name == ".." {
			at = next
			continue
		}
		info, err := os.Lstat(next)
		if err == nil {
			err = visit(next, info)
		}
		if err != nil {
			return next, err
		}
		if info.Mode().Type() != fs.ModeSymlink {
			at = next
			continue
		}
		target, err := os.Readlink(next)
		if links++; err != nil || links > maxLinks {
			return next, errors.Join(err, fmt.Errorf("%s: cannot follow the link", next))
		}
		if rest = append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
			at = "/"
		}
	}
	return at, nil
}

// Fixed says how the account could change a file, or make a path lead elsewhere. It may
// change what is in a folder. A nil Account stands for anyone but root and this process's user.
func Fixed(path string, a *Account) error {
	end, err := follow(path, func(actual string, info fs.FileInfo) error {
		parent, err := os.Stat(filepath.Dir(actual))
		switch {
		case err != nil:
			return err
		case a.controls(filepath.Dir(actual), parent) && (parent.Mode()&fs.ModeSticky == 0 || a.owns(parent) || a.owns(info)):
			return fmt.Errorf("a user other than root can replace %s", actual)
		case info.Mode().IsRegular() && a.controls(actual, info):
			return fmt.Errorf("a user other than root can change %s", actual)
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		if parent, err := os.Stat(filepath.Dir(end)); err != nil || a.controls(filepath.Dir(end), parent) {
			return fmt.Errorf("a user other than root can create %s", end)
		}
		return nil
	}
	return err
}

// Writable reports whether the account can make files in a folder.
func (a *Account) Writable(dir string) bool {
	end, err := follow(dir, func(_ string, info fs.FileInfo) error {
		if info.IsDir() && !a.may(info, maySearch) {
			return fs.ErrPermission
		}
		return nil
	})
	info, _ := os.Stat(end)
	return err == nil && info != nil && info.IsDir() && a.may(info, mayWrite|maySearch)
}

// MakeHome returns the account's own folder beneath parent, and makes it if need be.
func (a *Account) MakeHome(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	home := filepath.Join(parent, fmt.Sprint("user-", a.UID))
	if err := os.Mkdir(home, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	dir, err := os.OpenFile(home, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return "", err
	}
	defer dir.Close()
	if info, err := dir.Stat(); err != nil || owner(info) != 0 && owner(info) != a.UID {
		return "", fmt.Errorf("%s belongs to another user; remove it", home)
	}
	return home, errors.Join(dir.Chown(a.UID, a.Groups[0]), dir.Chmod(0o700))
}
