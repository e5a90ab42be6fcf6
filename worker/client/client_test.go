package client_test

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

var (
	success = &nats.Msg{Data: []byte("1"), Header: nats.Header{"Toolhost-Call-Id": {"id"}, "Toolhost-Tier": {"gvisor"}, "Toolhost-Fuel": {"42"}}}
	busy    = &nats.Msg{
		Data:   []byte(`{"error":{"code":"busy","message":"full","retryable":true}}`),
		Header: nats.Header{"Nats-Service-Error-Code": {"429"}},
	}
)

// answeredBy returns a client whose requests under "tools" go to answer, which may return nil to stay silent.
func answeredBy(t *testing.T, config client.Config, answer func(*nats.Msg) *nats.Msg) *client.Client {
	t.Helper()
	conn := natstest.Connect(t, natstest.Start(t, &server.Options{MaxPayload: 64 << 10}).ClientURL())
	_, subscribeErr := conn.Subscribe("tools.>", func(msg *nats.Msg) {
		if reply := answer(msg); reply != nil {
			_ = msg.RespondMsg(&nats.Msg{Data: reply.Data, Header: reply.Header})
		}
	})
	c, err := client.New(conn, config)
	if err = errors.Join(subscribeErr, err); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestCallSpeaksTheProtocol(t *testing.T) {
	requests := make(chan *nats.Msg, 1)
	c := answeredBy(t, client.Config{Caller: "alice"}, func(msg *nats.Msg) *nats.Msg {
		requests <- msg
		return success
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	result, err := c.Call(ctx, client.Request{Tool: "t", Input: []byte("[]"), Version: "1.0.0", MinTier: manifests.GVisor, TraceParent: "00-a-b-01"})
	if err != nil || string(result.Output) != "1" || result.ID != "id" || result.Tier != manifests.GVisor || result.Fuel != 42 {
		t.Fatalf("got %+v, %v", result, err)
	}
	msg := <-requests
	timeout, _ := time.ParseDuration(msg.Header.Get("Toolhost-Timeout"))
	if msg.Subject != "tools.call.t.alice" || string(msg.Data) != "[]" || timeout.Round(time.Minute) != time.Hour ||
		msg.Header.Get("Toolhost-Min-Tier") != "gvisor" || msg.Header.Get("Toolhost-Version") != "1.0.0" || msg.Header.Get("traceparent") != "00-a-b-01" {
		t.Errorf("sent %+v", msg)
	}
}

func TestBusyIsRetried(t *testing.T) {
	for retries, want := range map[int]struct {
		sent int64
		err  error
	}{0: {4, nil}, 2: {3, tiers.Busy}, -1: {1, tiers.Busy}} {
		var sent atomic.Int64
		c := answeredBy(t, client.Config{BusyRetries: retries}, func(*nats.Msg) *nats.Msg {
			if sent.Add(1) <= 3 {
				return busy
			}
			return success
		})
		if _, err := c.Call(t.Context(), client.Request{Tool: "t"}); !errors.Is(err, want.err) || sent.Load() != want.sent {
			t.Errorf("BusyRetries %d: got %v after %d requests, want %+v", retries, err, sent.Load(), want)
		}
	}
}

func TestFailuresAreExplained(t *testing.T) {
	for name, c := range map[string]struct {
		prefix string
		req    client.Request
		reply  *nats.Msg
		code   tiers.Code
		part   string
	}{
		"no worker":    {"other", client.Request{Tool: "t"}, success, tiers.TierUnavailable, "no worker is listening on other.call.t"},
		"oversize":     {"", client.Request{Tool: "t", Input: make([]byte, 64<<10)}, success, tiers.TooLarge, "max_payload is 64 KiB"},
		"dotted name":  {"", client.Request{Tool: "t.bob"}, success, tiers.UnknownTool, "t.bob"},
		"line break":   {"", client.Request{Tool: "t", Version: "1\r\nA: b"}, success, tiers.InvalidInput, "control character"},
		"silence":      {"", client.Request{Tool: "t"}, nil, tiers.Timeout, "deadline"},
		"stream's ack": {"", client.Request{Tool: "t"}, &nats.Msg{Data: []byte(`{"stream":"S","seq":1}`)}, tiers.OutcomeUnknown, "stream"},
	} {
		t.Run(name, func(t *testing.T) {
			timeout := time.Minute
			if c.reply == nil {
				timeout = 10 * time.Millisecond
			}
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := answeredBy(t, client.Config{Prefix: c.prefix}, func(*nats.Msg) *nats.Msg { return c.reply }).Call(ctx, c.req)
			if failure, ok := errors.AsType[*tiers.Error](err); !ok || failure.Code != c.code || !strings.Contains(failure.Message, c.part) {
				t.Errorf("got %v, want %s that says %q", err, c.code, c.part)
			}
		})
	}
}

func TestClientLinksNoEngine(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}} {{if .CgoFiles}}cgo{{end}}{{end}}", ".").Output()
	if err != nil || !strings.Contains(string(out), "nats.go") {
		t.Fatalf("go list: %s, %v", out, err)
	}
	for _, heavy := range []string{"wasmtime", "wazero", "nats-server", "toolhost/host", " cgo"} {
		if strings.Contains(string(out), heavy) {
			t.Errorf("the client depends on %s", heavy)
		}
	}
}

func TestFetchWaitsOutAnOutageAfterTheJobHasEnded(t *testing.T) {
	id := "job_" + strings.Repeat("0", 32)
	var asked atomic.Int64
	c := answeredBy(t, client.Config{BusyRetries: -1}, func(msg *nats.Msg) *nats.Msg {
		if string(msg.Data) != "result" {
			return &nats.Msg{Data: []byte(`{"id":"` + id + `","state":"succeeded","revision":1}`)}
		} else if asked.Add(1) == 1 {
			return busy
		}
		return success
	})
	if result, err := c.Fetch(t.Context(), id); err != nil || string(result.Output) != "1" {
		t.Errorf("got %+v, %v", result, err)
	}
}
