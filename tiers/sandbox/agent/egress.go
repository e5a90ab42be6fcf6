//go:build linux

package agent

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// The agent only carries bytes. The proxy, its keys, the rules and the secrets are all outside.

// listenForProxy writes the certificate through the working directory, and listens.
// A command that connects before its call waits in the backlog.
func listenForProxy(certificate []byte) (*net.TCPListener, error) {
	if err := errors.Join(os.Mkdir(path.Dir(wire.CAFile), 0o755), os.WriteFile(wire.CAFile, certificate, 0o444)); err != nil {
		return nil, err
	}
	if os.Getuid() == 0 {
		if err := raiseLoopback(); err != nil {
			return nil, err
		}
	}
	return net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.MustParseAddrPort(wire.ProxyAddress)))
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	if err := unix.IoctlIfreq(fd, unix.SIOCGIFFLAGS, lo); err != nil || lo.Uint16()&unix.IFF_UP != 0 {
		return err
	}
	lo.SetUint16(lo.Uint16() | unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
}

// relay joins each of a command's connections to a stream of its own.
func relay(listener *net.TCPListener, conn *wire.Conn) {
	slots := make(chan struct{}, wire.MaxEgressStreams)
	for {
		slots <- struct{}{}
		client, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-slots }()
			defer client.Close()
			stream, err := conn.OpenEgress()
			if err != nil {
				return
			}
			defer stream.Close()
			go func() {
				carry(stream, client)
				_ = stream.CloseWrite()
			}()
			carry(client, stream)
		}()
	}
}

// carry hides the copying methods of both ends, whose buffers are larger or need system calls that a sandbox lacks.
func carry(to io.Writer, from io.Reader) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 20<<10))
}

// hostEgress passes a module's requests to the host.
type hostEgress struct{ conn *wire.Conn }

func (h hostEgress) Do(ctx context.Context, request tiers.HTTPRequest) tiers.HTTPResponse {
	stream, err := h.conn.OpenEgress()
	if err == nil {
		defer stream.Close()
		defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
		var response tiers.HTTPResponse
		if response, err = wire.Ask(stream, request); err == nil {
			return response
		}
	}
	return tiers.HTTPFailed.Response("the sandbox lost its stream to the host: " + err.Error())
}

// prepareEgress returns what gives the tool its way out once its call has come.
func prepareEgress(conn *wire.Conn, setup *wire.Setup, t tool) (begin func(*wire.Call), _ *tiers.Error) {
	if !setup.Proxy {
		return func(call *wire.Call) {
			if m, ok := t.(*module); ok && call.Egress {
				m.egress = hostEgress{conn}
			}
		}, nil
	}
	listener, err := listenForProxy(setup.CA)
	if err != nil {
		return nil, tiers.Errorf(tiers.Crashed, "tool %q cannot have its proxy: %v", setup.Manifest.Name, err)
	}
	return func(call *wire.Call) {
		if call.Egress {
			go relay(listener, conn)
		} else {
			listener.Close()
		}
	}, nil
}
