package verify

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A readWatcher notices when any process reads one file.
type readWatcher struct{ fd int }

func watchReads(path string) (*readWatcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	w := &readWatcher{fd}
	if _, err := unix.InotifyAddWatch(fd, path, unix.IN_ACCESS); err != nil {
		w.close()
		return nil, os.NewSyscallError("inotify_add_watch", err)
	}
	return w, nil
}

// seen reports whether there has been a read since it was last asked, and waits so long for one.
func (w *readWatcher) seen(wait time.Duration) bool {
	for end := time.Now().Add(wait); ; {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}}, int(max(time.Until(end), 0).Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			break
		}
	}
	// The kernel folds a run of like events into one.
	n, _ := unix.Read(w.fd, make([]byte, 4096))
	return n > 0
}

func (w *readWatcher) close() { _ = unix.Close(w.fd) }
