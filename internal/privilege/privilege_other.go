//go:build !linux

package privilege

import (
	"errors"
	"net"
)

var errLinux = errors.New("a driver process needs Linux, as its sandboxes do")

// Drop needs Linux.
func (*Account) Drop() error { return errLinux }

// Writable needs Linux.
func (*Account) Writable(string) bool { return false }

// MakeHome needs Linux.
func (*Account) MakeHome(string) (string, error) { return "", errLinux }

// Listen needs Linux.
func Listen(string, int) (net.Listener, error) { return nil, errLinux }

// Peer needs Linux.
func Peer(net.Conn) (int, error) { return -1, errLinux }

// Fixed needs Linux.
func Fixed(string, *Account) error { return errLinux }

// A View needs Linux.
type View struct{}

// NewView needs Linux.
func NewView(*Account, []string) *View { return nil }

// Refresh needs Linux.
func (*View) Refresh(Wanted) (string, error) { return "", errLinux }

// Enter needs Linux.
func Enter(string) error { return errLinux }
