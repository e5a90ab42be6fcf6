package sandbox

import (
	"bytes"
	"context"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

type egressFunc func(context.Context, tiers.HTTPRequest) tiers.HTTPResponse

func (f egressFunc) Do(ctx context.Context, r tiers.HTTPRequest) tiers.HTTPResponse { return f(ctx, r) }

// loadImpostor loads a command with egress.
func loadImpostor(t *testing.T, agent impostor) *runner {
	tier, err := New(agent, t.TempDir(), Config{Pool: PoolConfig{Memory: 10}})
	if err != nil {
		t.Fatal(err)
	}
	tool := &manifests.Tool{Manifest: manifests.Manifest{Name: "probe", Run: manifests.Run{Command: []string{"x"}}, Limits: manifests.DefaultLimits()}}
	tool.Limits.Timeout, tool.Grants.Egress = time.Minute, []manifests.Egress{{Host: "a.example"}}
	r, err := tier.load(t.Context(), tool, images.Image{}, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return r
}

func TestRequestsAreBoundedAndEndWithTheirCall(t *testing.T) {
	var inProgress atomic.Int64
	full := make(chan struct{})
	r := loadImpostor(t, func(raw net.Conn, conn *wire.Conn) {
		for range 2 * wire.MaxEgressStreams {
			if stream, err := conn.OpenEgress(); err == nil {
				_, _ = io.WriteString(stream, "GET http://a.example/ HTTP/1.1\r\n\r\n")
			}
		}
		<-full
		time.Sleep(50 * time.Millisecond) // in which one too many could start
		exits(wire.Exit{}, "")(raw, conn)
	})
	_, err := r.Run(t.Context(), tiers.Call{Egress: egressFunc(func(ctx context.Context, _ tiers.HTTPRequest) tiers.HTTPResponse {
		defer inProgress.Add(-1)
		if count := inProgress.Add(1); count > wire.MaxEgressStreams {
			t.Errorf("%d requests at once", count)
		} else if count == wire.MaxEgressStreams && ctx.Err() == nil {
			close(full)
		}
		<-ctx.Done()
		return tiers.HTTPTimeout.Response("")
	})})
	if err != nil || inProgress.Load() != 0 {
		t.Errorf("got %v, with %d requests left", err, inProgress.Load())
	}
}

func TestASandboxWhoseAuthorityIsOldTakesNoCall(t *testing.T) {
	s, err := loadImpostor(t, exits(wire.Exit{}, "")).start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Destroy()
	defer s.Kill()
	fresh := s.Alive()
	if s.proxy.staleAt = s.proxy.staleAt.Add(-authorityLife); !fresh || s.Alive() {
		t.Errorf("alive when fresh: %t, when old: %t", fresh, s.Alive())
	}
}

func TestAnImageCannotSteerAroundTheProxy(t *testing.T) {
	env := proxyEnvironment([]string{"PATH=/bin", "no_proxy=*", "https_proxy=http://other.example", "SSL_CERT_FILE=/etc/ca.pem"})
	if all := strings.Join(env, " "); env[0] != "PATH=/bin" || strings.Contains(all, "other.example") || strings.Contains(all, "no_proxy") ||
		strings.Contains(all, "/etc/") || !slices.Contains(env, "https_proxy=http://"+wire.ProxyAddress) {
		t.Errorf("got %q", env)
	}
}

func TestAModulesRequestCrossesUnchanged(t *testing.T) {
	ours, theirs := net.Pipe()
	done := make(chan struct{})
	defer close(done)
	defer ours.Close()
	large := bytes.Repeat([]byte("\xff\x00x"), 1<<20)
	request := tiers.HTTPRequest{Method: "P\xffT", URL: "https://a.example/\r\n", Header: []tiers.HTTPField{{Name: "A", Value: "\xfe"}}, Timeout: time.Second, Fault: "odd"}
	response := tiers.HTTPResponse{Status: 403, Failure: tiers.HTTPLimit, Header: request.Header, Body: large}
	go func() {
		conn, _ := wire.Dial(ours, done)
		for _, read := range []bool{true, false} { // a request that is refused is not read
			stream, _ := conn.AcceptEgress()
			_ = wire.Answer(t.Context(), stream, egressFunc(func(_ context.Context, got tiers.HTTPRequest) tiers.HTTPResponse {
				body := large
				if read {
					body, _ = io.ReadAll(got.Body)
				}
				if got.Body = nil; !reflect.DeepEqual(got, request) || !bytes.Equal(body, large) {
					t.Errorf("the host got %+v and %d bytes", got, len(body))
				}
				return response
			}))
			stream.Close()
		}
	}()
	conn, err := wire.Accept(theirs)
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		stream, _ := conn.OpenEgress()
		sent := request
		sent.Body = bytes.NewReader(large)
		if got, err := wire.Ask(stream, sent); err != nil || !reflect.DeepEqual(got, response) {
			t.Errorf("the module got %d and %d bytes, %v", got.Status, len(got.Body), err)
		}
	}
}

// FuzzModuleRequest feeds the host what an agent might send.
func FuzzModuleRequest(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x10\x03\x00\x00\x00GET\x01\x00\x00\x00u\x00\x00\x00\x00body"))
	f.Add([]byte("\x00\x00\x00\x01x"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		asked, answer := 0, new(bytes.Buffer)
		err := wire.Answer(t.Context(), struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(data), answer}, egressFunc(func(context.Context, tiers.HTTPRequest) tiers.HTTPResponse {
			asked++
			return tiers.HTTPDenied.Response("no")
		}))
		if (err == nil) != (asked == 1) || (err == nil) != (answer.Len() > 0) {
			t.Errorf("got %v after %d requests, and the answer %q", err, asked, answer)
		}
	})
}
