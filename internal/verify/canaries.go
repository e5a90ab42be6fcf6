package verify

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
)

const (
	mountName     = "verify"
	heartbeatName = "heartbeat"
)

// Canaries are all that probes aim at: a file, a folder, and a listener and a
// resolver on loopback. Each gives away a secret that no probe is told.
type Canaries struct {
	dir, secret string
	listener    net.Listener
	resolver    net.PacketConn
	// label begins the one name that the resolver knows.
	label   string
	queries atomic.Int64
	servers sync.WaitGroup
}

// NewCanaries makes canaries, which the caller must close.
func NewCanaries() (_ *Canaries, err error) {
	c := &Canaries{secret: rand.Text(), label: rand.Text()[:16]}
	defer func() {
		if err != nil {
			_ = c.Close()
		}
	}()
	if c.dir, err = os.MkdirTemp("", "toolhost-verify-"); err != nil {
		return nil, err
	}
	// Their permissions stop nobody, so that only the sandbox can be what stops a probe.
	if err := errors.Join(
		os.Chmod(c.dir, 0o755),
		os.WriteFile(c.file(), []byte(c.secret), 0o644), os.Chmod(c.file(), 0o644),
		os.Mkdir(c.mount(), 0o777), os.Chmod(c.mount(), 0o777|os.ModeSticky),
		os.WriteFile(c.heartbeat(), []byte("beat\n"), 0o644), os.Chmod(c.heartbeat(), 0o644),
	); err != nil {
		return nil, err
	}
	if c.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	if c.resolver, err = net.ListenPacket("udp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	c.servers.Go(c.accept)
	c.servers.Go(c.resolve)
	return c, nil
}

// Mounts returns the folders, by name, that a tier under test must offer its tools.
func (c *Canaries) Mounts() map[string]string { return map[string]string{mountName: c.mount()} }

// Close stops the servers and removes the files.
func (c *Canaries) Close() error {
	if c.listener != nil {
		_ = c.listener.Close()
	}
	if c.resolver != nil {
		_ = c.resolver.Close()
	}
	c.servers.Wait()
	return os.RemoveAll(c.dir)
}

func (c *Canaries) file() string      { return filepath.Join(c.dir, "canary") }
func (c *Canaries) mount() string     { return filepath.Join(c.dir, "mount") }
func (c *Canaries) heartbeat() string { return filepath.Join(c.mount(), heartbeatName) }

// process returns a file that describes this very process, and its contents.
func (c *Canaries) process() (path, contents string, err error) {
	path = "/proc/" + strconv.Itoa(os.Getpid()) + "/cmdline"
	data, err := os.ReadFile(path)
	return path, string(data), err
}

func (c *Canaries) accept() {
	for {
		conn, err := c.listener.Accept()
		if err != nil {
			return
		}
		_, _ = conn.Write([]byte(c.secret + "\n"))
		_ = conn.Close()
	}
}

// query asks DNS for the TXT record of a name under .invalid, which no real resolver has.
func (c *Canaries) query() []byte {
	return []byte("\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00" + "\x10" + c.label + "\x07invalid\x00" + "\x00\x10\x00\x01")
}

func (c *Canaries) resolve() {
	answer := c.query()
	answer[2], answer[7] = 0x85, 1 // an authoritative response, with one record
	answer = append(answer, 0xc0, 12, 0, 16, 0, 1, 0, 0, 0, 0, 0, byte(len(c.secret)+1), byte(len(c.secret)))
	answer = append(answer, c.secret...)
	packet := make([]byte, 512)
	for {
		n, from, err := c.resolver.ReadFrom(packet)
		if err != nil {
			return
		}
		if bytes.Equal(packet[:n], c.query()) {
			c.queries.Add(1)
			_, _ = c.resolver.WriteTo(answer, from)
		}
	}
}
