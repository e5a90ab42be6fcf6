package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/worker/client"
)

// servedProbe returns a folder from which serve runs the probe tool in the Wasm tier.
func servedProbe(t *testing.T) string {
	t.Helper()
	dir := testtools.Build(t, "testdata/probe")
	approveForServe(t, dir)
	return dir
}

// approveForServe does what serve needs before it takes the tools in dir as reviewed.
func approveForServe(t *testing.T, dir string) {
	t.Helper()
	launch(t, nil, "approve", dir, "--by", "test").exits(0, "", "")
}

func startServe(t *testing.T, dir string, args ...string) *process {
	t.Helper()
	p := launch(t, nil, append([]string{"serve", dir}, args...)...)
	p.awaitLog("msg=serving")
	return p
}

// send returns once the server has passed a call on, with the subscription that gets its reply.
func send(t *testing.T, conn *nats.Conn, input string) *nats.Subscription {
	t.Helper()
	inbox := nats.NewInbox()
	replies, _ := conn.SubscribeSync(inbox)
	_ = conn.PublishRequest("tools.call.probe", inbox, []byte(input))
	if err := conn.Flush(); err != nil {
		t.Fatal(err)
	}
	return replies
}

func wantReply(t *testing.T, replies *nats.Subscription, part string) {
	t.Helper()
	if reply, err := replies.NextMsg(patience); err != nil {
		t.Error(err)
	} else if !strings.Contains(string(reply.Data), part) {
		t.Errorf("got %s, want %s", reply.Data, part)
	}
}

func TestSIGTERMLosesNoCall(t *testing.T) {
	url, dir := natstest.Start(t, nil).ClientURL(), servedProbe(t)
	conn := natstest.Connect(t, url)
	leaving := startServe(t, dir, "--nats", url)
	long := send(t, conn, `{"sleep_ms":2000,"echo":"done"}`)
	staying := startServe(t, dir, "--nats", url)

	c, _ := client.New(conn, client.Config{BusyRetries: -1})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	streaming, stop := context.WithCancel(ctx)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for streaming.Err() == nil {
				if _, err := c.Call(ctx, client.Request{Tool: "probe", Input: []byte(`{"sleep_ms":1}`)}); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	leaving.await("the stream flowed", func() bool { return conn.Stats().InMsgs > 50 || t.Failed() })
	leaving.signal(syscall.SIGTERM)
	wantReply(t, long, `"done"`)
	leaving.exits(0, nothing, "draining")
	stop()
	callers.Wait()

	// A second signal does not wait.
	stuck := send(t, conn, `{"sleep_ms":3600000}`)
	staying.signal(syscall.SIGTERM)
	staying.awaitLog("draining")
	for staying.cmd.Process.Signal(syscall.SIGTERM) == nil {
		time.Sleep(10 * time.Millisecond)
	}
	staying.exits(-1, nothing, "")
	if pending, _, _ := stuck.Pending(); pending != 0 {
		t.Error("the call was not running")
	}
}

func TestServeLimits(t *testing.T) {
	url := natstest.Start(t, &server.Options{MaxPayload: 64 << 10}).ClientURL()
	serve := startServe(t, servedProbe(t), "--nats", url, "--concurrency", "1", "--queue", "0", "--drain-timeout", "10ms")
	launch(t, strings.NewReader(strings.Repeat(" ", 65<<10)), "call", "probe", "-", "--nats", url).exits(0, `""`, nothing)
	launch(t, nil, "call", "probe", "--version", "2.0.0", "--nats", url).exits(1, nothing, `unknown_tool: .*1\.0\.0`)
	launch(t, nil, "call", "probe", "--prefix", "other", "--nats", url).exits(1, nothing, `no worker is listening on other\.call\.probe`)
	launch(t, nil, "list", "--nats", url).exits(0, `probe +1\.0\.0 +wasm +approved +Does as it is told\.\\x1b\[2J\n$`, nothing)
	launch(t, nil, "list", "--json", "--nats", url).exits(0, `^\{"tools":\[\{"name":"probe",.*"sleep_ms"`, nothing)

	long := send(t, natstest.Connect(t, url), `{"sleep_ms":3600000}`)
	launch(t, nil, "call", "probe", "--nats", url).exits(1, nothing, `busy: `)
	serve.signal(syscall.SIGTERM)
	wantReply(t, long, `"cancelled"`)
	serve.exits(0, nothing, "")
}

func TestServeReloadsAndReconnects(t *testing.T) {
	first, dir := natstest.Start(t, nil), servedProbe(t)
	url, port := first.ClientURL(), first.Addr().(*net.TCPAddr).Port
	serve := startServe(t, dir, "--nats", url, "--verbose")
	manifest, err := os.ReadFile(filepath.Join(dir, "tool.yaml"))
	if err != nil {
		t.Fatal(err)
	}

	writeFile(t, dir, "tool.yaml", string(manifest)+"limts: {}\n")
	serve.awaitLog("limts")
	serve.signal(syscall.SIGHUP)
	serve.await("SIGHUP reloaded", func() bool { return strings.Count(serve.stderr.String(), `"limts"`) >= 2 })
	launch(t, nil, "call", "probe", "--version", "1.0.0", "--nats", url).exits(0, `""`, nothing)

	writeFile(t, dir, "tool.yaml", strings.Replace(string(manifest), "1.0.0", "1.1.0", 1))
	approveForServe(t, dir)
	serve.awaitLog("msg=loaded tool=probe version=1.1.0")

	natsserver.Stop(first)
	natstest.Start(t, &server.Options{Port: port})
	serve.awaitLog("msg=reconnected")
	launch(t, nil, "call", "probe", `{"log":"a note"}`, "--version", "1.1.0", "--caller", "alice", "--nats", url).exits(0, `""`, nothing)
	serve.awaitLog(`caller=alice tier=wasm`)
	serve.awaitLog(`log="a note"`)
}

func TestServeBuildsNothing(t *testing.T) {
	url := natstest.Start(t, nil).ClientURL()
	launch(t, nil, "serve", writeGreeter(t), "--nats", url).exits(2, nothing, "greet.wasm.*toolhost build")
}
