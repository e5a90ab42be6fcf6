//go:build unix

package egress

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// readNow reads what has already arrived, or fails as if a deadline had passed.
func readNow(c net.Conn, p []byte) (n int, err error) {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(fd uintptr) { n, err = syscall.Read(int(fd), p) })
	switch {
	case closed != nil:
		return 0, closed
	case errors.Is(err, syscall.EAGAIN):
		return 0, os.ErrDeadlineExceeded
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}
