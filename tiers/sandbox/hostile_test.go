package sandbox

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// An impostor is a driver whose agent answers a call as it likes.
type impostor func(raw net.Conn, conn *wire.Conn)

func (impostor) Emulated() bool                                    { return false }
func (impostor) Level() manifests.Tier                             { return manifests.GVisor }
func (i impostor) Prepare(context.Context, Spec) (Template, error) { return i, nil }
func (impostor) Close() error                                      { return nil }
func (impostor) Memory() int64                                     { return 1 }

func (i impostor) Start(context.Context) (Box, error) {
	ours, theirs := net.Pipe()
	go func() {
		conn, err := wire.Accept(theirs)
		if err == nil && conn.Receive(new(wire.Setup)) == nil && conn.Send(wire.Ready{Version: wire.Version}) == nil && conn.Receive(new(wire.Request)) == nil {
			i(theirs, conn)
		}
	}()
	return pipeBox{ours}, nil
}

// A pipeBox stays open when it is killed, as a stream may.
type pipeBox struct{ net.Conn }

func (pipeBox) Park() error      { return nil }
func (pipeBox) Bind(int64) error { return nil }
func (pipeBox) Kill() Death      { return Death{} }
func (b pipeBox) Destroy() error { return b.Close() }

func exits(exit wire.Exit, then string) impostor {
	return func(_ net.Conn, conn *wire.Conn) {
		_, _, _ = conn.Data.CloseWrite(), conn.Log.CloseWrite(), conn.Send(exit)
		_, _ = conn.Control.Write([]byte(then))
	}
}

func returns(files ...wire.File) impostor { return exits(wire.Exit{Files: files}, "xx") }

func flood(w io.Writer) {
	for block := make([]byte, 32<<10); ; {
		if _, err := w.Write(block); err != nil {
			return
		}
	}
}

func callImpostor(t *testing.T, agent impostor, timeout time.Duration, out bool) (tiers.Result, error) {
	tier, err := New(agent, t.TempDir(), Config{MaxFileBytes: 1 << 20, Pool: PoolConfig{Memory: 10}})
	if err != nil {
		t.Fatal(err)
	}
	tool := &manifests.Tool{Manifest: manifests.Manifest{Name: "liar", Run: manifests.Run{Command: []string{"x"}}, Limits: manifests.DefaultLimits()}}
	tool.Files.Out, tool.Limits.Timeout = out, timeout
	r, err := tier.load(t.Context(), tool, images.Image{}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	return r.Run(t.Context(), tiers.Call{Input: []byte("{}")})
}

func TestHonestAgentIsBelieved(t *testing.T) {
	result, err := callImpostor(t, returns(wire.File{Name: "a/b", Size: 2}), time.Minute, true)
	if err != nil || len(result.Files) != 1 || string(result.Files[0].Data) != "xx" {
		t.Errorf("got %v, %v", result, err)
	}
}

func TestHostileAgent(t *testing.T) {
	for name, c := range map[string]struct {
		agent impostor
		code  tiers.Code
		noOut bool
	}{
		"silence":         {agent: func(net.Conn, *wire.Conn) {}, code: tiers.Timeout},
		"endless log":     {agent: func(_ net.Conn, c *wire.Conn) { flood(c.Log) }, code: tiers.Timeout},
		"endless output":  {agent: func(_ net.Conn, c *wire.Conn) { flood(c.Data) }, code: tiers.OutputLimit},
		"open streams":    {agent: func(_ net.Conn, c *wire.Conn) { _ = c.Send(wire.Exit{}) }, code: tiers.Timeout},
		"hanging up":      {agent: func(raw net.Conn, _ *wire.Conn) { raw.Close() }, code: tiers.Crashed},
		"bad frames":      {agent: func(raw net.Conn, _ *wire.Conn) { flood(raw) }, code: tiers.Crashed},
		"a huge message":  {agent: func(_ net.Conn, c *wire.Conn) { _, _ = c.Control.Write([]byte("\xff\xff\xff\xff")) }, code: tiers.Crashed},
		"not JSON":        {agent: func(_ net.Conn, c *wire.Conn) { _, _ = c.Control.Write([]byte("\x00\x00\x00\x01x")) }, code: tiers.Crashed},
		"missing output":  {agent: exits(wire.Exit{OutputSize: 5}, ""), code: tiers.Crashed},
		"asking to retry": {agent: exits(wire.Exit{Error: tiers.Errorf(tiers.Busy, "%s", strings.Repeat("é", 500_000))}, ""), code: tiers.Crashed},
		"unasked files":   {agent: returns(wire.File{Name: "a"}), code: tiers.Crashed, noOut: true},
		"a way out":       {agent: returns(wire.File{Name: "../a"}), code: tiers.InvalidOutput},
		"an absolute one": {agent: returns(wire.File{Name: "/a"}), code: tiers.InvalidOutput},
		"a name twice":    {agent: returns(wire.File{Name: "a"}, wire.File{Name: "a"}), code: tiers.InvalidOutput},
		"too many files":  {agent: returns(make([]wire.File, wire.MaxFiles+1)...), code: tiers.OutputLimit},
		"too large":       {agent: returns(wire.File{Name: "a", Size: 1<<20 + 1}), code: tiers.OutputLimit},
		"an overflow":     {agent: returns(wire.File{Name: "a", Size: 1}, wire.File{Name: "b", Size: math.MaxInt64}), code: tiers.DiskLimit},
		"a negative size": {agent: returns(wire.File{Name: "a", Size: -1}), code: tiers.Crashed},
		"a short file":    {agent: returns(wire.File{Name: "a", Size: 3}), code: tiers.Timeout},
		"endless streams": {code: tiers.Timeout, agent: func(raw net.Conn, _ *wire.Conn) {
			for id := uint32(2); ; id += 2 { // smux's frame that opens a stream
				if _, err := raw.Write([]byte{2, 0, 0, 0, byte(id), byte(id >> 8), byte(id >> 16), byte(id >> 24)}); err != nil {
					return
				}
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			timeout := time.Minute
			if c.code == tiers.Timeout {
				timeout = 200 * time.Millisecond
			}
			result, err := callImpostor(t, c.agent, timeout, !c.noOut)
			failure, _ := errors.AsType[*tiers.Error](err)
			if failure == nil || failure.Code != c.code || failure.Retryable || len(failure.Message) > maxMessage {
				t.Errorf("got %.200v, want %s", err, c.code)
			}
			if len(result.Output) > 0 || len(result.Files) > 0 || len(result.Log) > tiers.DefaultLogLimit+cutMark {
				t.Errorf("got %d bytes of output, %d files and %d bytes of log", len(result.Output), len(result.Files), len(result.Log))
			}
		})
	}
}
