package privilege

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Drop makes every thread of this process the account's, for good. Other
// processes of that user can then neither trace this one nor read its memory.
func (a *Account) Drop() error {
	gid := a.Groups[0]
	err := syscall.Setgroups(a.Groups)
	if err == nil {
		err = syscall.Setresgid(gid, gid, gid)
	}
	if err == nil {
		err = syscall.Setresuid(a.UID, a.UID, a.UID)
	}
	if err != nil {
		return fmt.Errorf("cannot become user %d: %w", a.UID, err)
	}
	// A supervisor can arrange for capabilities to outlast a change of user.
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil || held[0].Permitted|held[1].Permitted != 0 {
		return errors.Join(fmt.Errorf("user %d would keep root's capabilities; start without the securebit no-setuid-fixup", a.UID), err)
	}
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

// Listen makes a socket that only its owner and a group can connect to, from its first moment.
func Listen(path string, gid int) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }), err)
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err = os.Chown(path, -1, gid); err == nil {
		err = os.Chmod(path, 0o660)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Peer returns the user at the other end of a Unix socket.
func Peer(conn net.Conn) (uid int, err error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return -1, err
	}
	var peer *unix.Ucred
	if err := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); err != nil {
		return -1, err
	}
	if err != nil {
		return -1, err
	}
	return int(peer.Uid), nil
}
