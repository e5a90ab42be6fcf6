//go:build linux

package firecracker

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
)

func FuzzParseVersion(f *testing.F) {
	for text, want := range map[string]string{
		"Firecracker v1.14.4\n\nSupported snapshot data format versions: v8.0.0\n": "1.14.4", "Jailer v1.16.1-dev\n": "1.16.1",
		"Firecracker v1.17.0": "", "Firecracker v2.15.0": "", "v1.15.0": "",
	} {
		if got, _ := parseVersion([]byte(text)); got != want {
			f.Errorf("%q: got %q, want %q", text, got, want)
		}
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if version, err := parseVersion(text); err == nil && !strings.Contains(string(text), " v"+version) {
			t.Errorf("it found %q", version)
		}
	})
}

func TestHandshake(t *testing.T) {
	for answer, works := range map[string]bool{"OK 1073741824\nhello": true, "NO\n": false, "OK 1": false} {
		host, guest := net.Pipe()
		go func() {
			_, _ = io.ReadFull(guest, make([]byte, len("CONNECT 1024\n")))
			_, _ = io.WriteString(guest, answer)
		}()
		timeout := map[bool]time.Duration{true: time.Minute, false: 100 * time.Millisecond}[works]
		err, rest := handshake(host, timeout), make([]byte, 5)
		if err == nil {
			_, err = io.ReadFull(host, rest)
		}
		if (err == nil) != works || works && string(rest) != "hello" {
			t.Errorf("%q: %v, and then %q", answer, err, rest)
		}
		host.Close()
	}
}

func TestJailerStaysInItsCgroup(t *testing.T) {
	m := &Monitor{mounts: cgroup.Mounts{{FSType: "cgroup2", Mountpoint: "/sys/fs/cgroup"}}}
	for want, group := range map[string]cgroup.Group{
		"--cgroup-version 2 --parent-cgroup a.service/toolhost-1": {"": "/sys/fs/cgroup/a.service/toolhost-1"},
		"--cgroup-version 1": {"memory": "/sys/fs/cgroup/memory/toolhost-1"},
	} {
		if got := m.cgroupArgs(group); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNoLinkInAJailIsFollowed(t *testing.T) {
	dir := t.TempDir()
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	root, err := os.Open(dir)
	if err := errors.Join(err, os.Symlink("socket", filepath.Join(dir, "link"))); err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	for name, works := range map[string]bool{"/socket": true, "/link": false} {
		conn, err := jail{root: root}.dial(t.Context(), name)
		if (err == nil) != works {
			t.Errorf("%s: %v", name, err)
		}
		if err == nil {
			conn.Close()
		}
	}
}
