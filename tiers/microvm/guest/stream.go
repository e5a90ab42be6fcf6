//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

// A descriptor blocks. An [os.File] would stay in init's poller, and wake it for all that the agent is sent.
type descriptor int

func (d descriptor) Read(p []byte) (int, error) {
	for {
		switch n, err := unix.Read(int(d), p); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func (d descriptor) Write(p []byte) (total int, _ error) {
	for total < len(p) {
		n, err := unix.Write(int(d), p[total:])
		if err != nil && !errors.Is(err, unix.EINTR) {
			return total, err
		}
		total += max(n, 0)
	}
	return total, nil
}

// awaitHost answers pings until a request wakes the guest. It closes a vsock
// connection after its ping, since only a listener survives a snapshot.
func awaitHost(kind string) (descriptor, wake.Request, error) {
	next, err := listen(kind)
	if err != nil {
		return 0, wake.Request{}, err
	}
	debug.FreeOSMemory()
	for data := make([]byte, wake.Size); ; {
		host, err := next()
		if err != nil {
			return 0, wake.Request{}, err
		}
		if _, err = io.ReadFull(host, data); err == nil {
			request, err := wake.Decode(data)
			if err != nil || !request.Ping {
				return host, request, err
			}
			_ = wake.Answer(host, nil) // a host that has gone will ask again
		} else {
			time.Sleep(time.Millisecond) // a serial port reads as ended until the host is there
		}
		if kind != wake.Serial {
			unix.Close(int(host))
		}
	}
}

// listen returns a function that waits for the next stream from the host.
func listen(kind string) (func() (descriptor, error), error) {
	if kind == wake.Serial {
		port, err := openSerial()
		return func() (descriptor, error) { return port, nil }, err
	}
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wake.Port}), unix.Listen(listener, 4))
	}
	if err != nil {
		return nil, fmt.Errorf("listening on vsock, for which the kernel needs vmw_vsock_virtio_transport: %w", err)
	}
	if kind == wake.Loopback {
		go func() { report(relay()) }()
	}
	return func() (descriptor, error) {
		for {
			if conn, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC); !errors.Is(err, unix.EINTR) {
				return descriptor(conn), err
			}
		}
	}, nil
}

// openSerial waits for the port, which the driver adds some time after it is loaded.
func openSerial() (descriptor, error) {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if ports, _ := filepath.Glob("/dev/vport*"); len(ports) > 0 {
			if port, err := unix.Open(ports[0], unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
				return descriptor(port), nil
			}
		}
	}
	return 0, errors.New("there is no serial port; the kernel needs virtio_console")
}

// relay carries the serial port to this guest's own vsock listener, on a new connection whenever the last has ended.
func relay() error {
	port, err := openSerial()
	if err != nil {
		return err
	}
	conn := descriptor(-1)
	for buffer := make([]byte, 32<<10); ; {
		n, err := port.Read(buffer)
		if err != nil {
			time.Sleep(time.Millisecond)
			continue
		}
		if _, err := conn.Write(buffer[:n]); err == nil {
			continue
		}
		fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			err = unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_LOCAL, Port: wake.Port})
		}
		if err != nil {
			return fmt.Errorf("connecting over vsock_loopback: %w", err)
		}
		conn = descriptor(fd)
		go io.Copy(port, conn) //nolint:errcheck // it ends with the connection
		if _, err := conn.Write(buffer[:n]); err != nil {
			return err
		}
	}
}
