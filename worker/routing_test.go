package worker_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
)

// NATS picks a worker at random, so a test makes enough calls to reach each.
const enough = 25

// notInstalled is a tier that a host has, and finds out at a load that it cannot use.
func notInstalled(level manifests.Tier) tiers.Tier {
	return &faketier.Tier{At: level, OnLoad: func(context.Context, *manifests.Tool) error {
		return tiers.Errorf(tiers.TierUnavailable, "%s is not installed", level)
	}}
}

func policyFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// startServing starts a worker on a connection of its own, with tools of its own, each given by its manifest.
func startServing(t *testing.T, url string, config host.Config, tools ...string) *worker.Worker {
	t.Helper()
	h, dir := newHost(t, config), t.TempDir()
	for i, manifest := range tools {
		faketier.WriteTool(t, dir, fmt.Sprint(i), manifest)
	}
	if err := h.Load(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	w, err := worker.Start(natstest.Connect(t, url), h, worker.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Drain(t.Context()) }) //nolint:errcheck // the context has ended, which cancels what is left
	return w
}

func TestCallReachesAWorkerWithItsTier(t *testing.T) {
	t.Parallel()
	url := natstest.StartCore(t, nil).ClientURL()
	var records atomic.Int64
	policy := policyFile(t, "callers: {intern: {floor: gvisor}}\nallow_anonymous: true")
	for _, all := range [][]tiers.Tier{
		{&faketier.Tier{}},
		{&faketier.Tier{}, notInstalled(manifests.GVisor), notInstalled(manifests.MicroVM)},
		{&faketier.Tier{}, &faketier.Tier{At: manifests.GVisor}},
	} {
		config := host.Config{Tiers: all, Policy: policy, Observe: func(host.Request, host.Result, *tiers.Error) { records.Add(1) }}
		startServing(t, url, config, "name: light", "name: heavy\ntier: gvisor")
	}
	conn := natstest.Connect(t, url)
	for range enough {
		for _, reply := range []*nats.Msg{
			request(t, conn, "tools.call.heavy", "7", nil),
			request(t, conn, "tools.call.light.intern", "7", nil),
			request(t, conn, "tools.call.light", "7", nats.Header{"Toolhost-Min-Tier": {"gvisor"}}),
		} {
			if string(reply.Data) != "7" || reply.Header.Get("Toolhost-Tier") != "gvisor" || reply.Header.Get("Toolhost-Declined") != "" {
				t.Fatalf("got %s with %v", reply.Data, reply.Header)
			}
		}
	}

	began := time.Now()
	for range enough {
		wantFailure(t, request(t, conn, "tools.call.light", "", nats.Header{"Toolhost-Min-Tier": {"microvm"}}), 503, "tier_unavailable", "no other worker can serve it")
		wantFailure(t, request(t, conn, "tools.call.ligt", "", nil), 404, "unknown_tool", `did you mean "light"`)
	}
	// Waiting out the survey's clock would take four times this.
	if each := time.Since(began) / (2 * enough); each > 500*time.Millisecond {
		t.Errorf("a refusal took %s", each)
	}
	if records.Load() != 5*enough {
		t.Errorf("%d calls left %d records", 5*enough, records.Load())
	}
}

func TestCallReachesAWorkerWhosePolicyProvidesForIt(t *testing.T) {
	t.Parallel()
	url := natstest.StartCore(t, nil).ClientURL()
	tools := []string{
		"name: heavy\ntier: gvisor", "name: mounting\ngrants: {mounts: [data]}",
		"name: secretive\ngrants: {egress: [{host: a.example, secret: key}]}", "name: hopeful\ngrants: {egress: [{host: a.example, secret: nobodys}]}",
	}
	for name, policy := range map[string]string{
		"1": "allowed_tiers: [wasm]", "2": "toolhost: 1",
		"3": "mounts: {data: .}\nsecrets: {key: {env: KEY, tools: [secretive], hosts: [a.example]}}",
	} {
		run := func(context.Context, *manifests.Tool, tiers.Call) (tiers.Result, error) {
			return tiers.Result{Output: []byte(name)}, nil
		}
		all := []tiers.Tier{&faketier.Tier{OnRun: run}, &faketier.Tier{At: manifests.GVisor, OnRun: run}}
		startServing(t, url, host.Config{Policy: policyFile(t, policy), Tiers: all}, tools...)
	}
	conn := natstest.Connect(t, url)
	for range enough {
		for tool, workers := range map[string]string{"heavy": "23", "mounting": "3", "secretive": "3", "hopeful": "123"} {
			if got := string(request(t, conn, "tools.call."+tool, "", nil).Data); !strings.Contains(workers, got) {
				t.Fatalf("%s: got %s", tool, got)
			}
		}
	}
}

func TestWorkersWithOtherToolsMakeOneFleet(t *testing.T) {
	t.Parallel()
	url := natstest.StartCore(t, &server.Options{MaxPayload: 4 << 10}).ClientURL()
	var tools [2][]string
	for i := range 40 {
		tools[i%3%2] = append(tools[i%3%2], fmt.Sprintf("name: t%02d", i))
	}
	startServing(t, url, host.Config{}, append(tools[0], "name: both\nversion: 1")...)
	leaving := startServing(t, url, host.Config{}, append(tools[1], "name: both\nversion: 2")...)
	conn := natstest.Connect(t, url)
	c := newClient(t, conn, client.Config{})
	for range enough {
		for _, req := range []client.Request{{Tool: "t00"}, {Tool: "t01"}, {Tool: "both", Version: "1"}, {Tool: "both", Version: "2"}} {
			if _, err := c.Call(t.Context(), req); err != nil {
				t.Fatalf("%+v: %v", req, err)
			}
		}
		if list, err := c.List(t.Context()); err != nil || len(list) != 41 || list[0].Name != "both" || list[40].Name != "t39" {
			t.Fatalf("got %d tools, %v", len(list), err)
		}
	}
	if first := request(t, conn, "tools.list", "", nil).Data; !strings.Contains(string(first), `],"next":"t`) {
		t.Errorf("a page does not say that there is more: %s", first)
	}

	if err := leaving.Drain(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantFailure(t, request(t, conn, "tools.call.t01", "", nil), 404, "unknown_tool", "no tool is named")
}

func TestWorkerThatDiedDelaysNoCallThatAnotherCanServe(t *testing.T) {
	t.Parallel()
	url := natstest.StartCore(t, nil).ClientURL()
	startServing(t, url, host.Config{}, "name: a")
	startServing(t, url, host.Config{}, "name: b")
	dying := natstest.Connect(t, url)
	startWorker(t, dying, host.Config{}, worker.Config{})
	dying.Close()
	conn := natstest.Connect(t, url)
	eventually(t, "the server to notice", func() bool {
		_, err := conn.Request("tools.call.quick", nil, 3*time.Second)
		return err == nil
	})
	began := time.Now()
	for range enough {
		if reply := request(t, conn, "tools.call.b", "7", nil); string(reply.Data) != "7" {
			t.Fatalf("got %s", reply.Data)
		}
	}
	if each := time.Since(began) / enough; each > 300*time.Millisecond {
		t.Errorf("a call took %s", each)
	}
}

func TestDrainOfOneCapableWorkerFailsNoRoutedCall(t *testing.T) {
	t.Parallel()
	url := natstest.StartCore(t, nil).ClientURL()
	capable := func() *worker.Worker {
		return startServing(t, url, host.Config{Tiers: []tiers.Tier{&faketier.Tier{At: manifests.GVisor}}}, "name: a\ntier: gvisor")
	}
	startServing(t, url, host.Config{}, "name: a\ntier: gvisor")
	last, conn, done := capable(), natstest.Connect(t, url), make(chan struct{})
	calling, stop := context.WithCancel(t.Context())
	go func() {
		defer close(done)
		for ; calling.Err() == nil; time.Sleep(time.Millisecond) {
			if reply, err := conn.Request("tools.call.a", []byte("7"), patience); err != nil || string(reply.Data) != "7" {
				t.Errorf("got %v, %v", reply, err)
				return
			}
		}
	}()
	for range 4 {
		next := capable()
		if err := last.Drain(t.Context()); err != nil {
			t.Error(err)
		}
		last = next
	}
	stop()
	<-done
}

// The flood needs gVisor, which one of the two workers has.
func TestTenTimesCapacity(t *testing.T) {
	const slots, queued, sent, size = 8, 56, 640, 128 << 10
	url := natstest.StartCore(t, nil).ClientURL()
	hold := faketier.NewHold()
	capacity := host.Capacity{Running: slots, Queued: queued, Wait: 2 * patience}
	tools := []string{"name: slow\ntier: gvisor", "name: quick"}
	startServing(t, url, host.Config{Capacity: capacity}, tools...)
	startServing(t, url, host.Config{Capacity: capacity, Tiers: []tiers.Tier{&faketier.Tier{}, &faketier.Tier{At: manifests.GVisor, OnRun: hold.Run}}}, tools...)
	conn := natstest.Connect(t, url)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the server's pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()

	replies, _ := conn.SubscribeSync("_INBOX.reply")
	input := []byte(`"` + strings.Repeat("x", size) + `"`)
	for i := range sent {
		if err := conn.PublishRequest("tools.call.slow", "_INBOX.reply", input); err != nil {
			t.Fatal(err)
		}
		if i%16 != 0 {
			continue
		}
		if reply := request(t, conn, "tools.call.quick", "7", nil); string(reply.Data) != "7" {
			t.Fatalf("during the flood, a Wasm call got %s", reply.Data)
		}
	}
	for i := range sent {
		if i == sent-slots-queued {
			// A call that is held costs its input on each of two workers. All of the flood would be five times that.
			if grown := heap() - before; grown > 3*(slots+queued)*size {
				t.Errorf("the heap grew by %d MiB", grown>>20)
			}
			close(hold.Release)
		}
		reply, err := replies.NextMsg(patience)
		if err != nil {
			t.Fatalf("reply %d: %v", i, err)
		}
		if i < sent-slots-queued {
			wantFailure(t, reply, 429, "busy", "")
		} else if len(reply.Data) != len(input) {
			t.Fatalf("reply %d: %.200s", i, reply.Data)
		}
	}
}

func TestMovedCallIsChargedOnce(t *testing.T) {
	t.Parallel()
	url := natstest.StartCore(t, nil).ClientURL()
	policy := policyFile(t, "callers: {alice: {rate: 5/h}}")
	startServing(t, url, host.Config{Policy: policy}, "name: a")
	startServing(t, url, host.Config{Policy: policy}, "name: b")
	conn, served := natstest.Connect(t, url), 0
	for range 4 * enough {
		if reply := request(t, conn, "tools.call.a.alice", "7", nil); string(reply.Data) == "7" {
			served++
		} else {
			wantFailure(t, reply, 429, "busy", "over its rate")
		}
	}
	if served != 2*5 {
		t.Errorf("two workers served %d calls", served)
	}
}

func TestListIsTheCallers(t *testing.T) {
	conn := serve(t, nil, host.Config{Policy: policyFile(t, "callers: {alice: {tools: [q*]}, bob: {}}")})
	for caller, want := range map[string]int{"alice": 1, "bob": 2} {
		if list, err := newClient(t, conn, client.Config{Caller: caller}).List(t.Context()); err != nil || len(list) != want {
			t.Errorf("%s: got %v, %v", caller, list, err)
		}
	}
	wantFailure(t, request(t, conn, "tools.list", "", nil), 403, "denied", "anonymous")
	wantFailure(t, request(t, conn, "tools.list.eve", "", nil), 403, "denied", "does not name")
}

func TestReplyGoesOnlyToTheCallersInbox(t *testing.T) {
	seen := make(chan *tiers.Error, 1)
	conn := serve(t, nil, host.Config{
		Policy:  policyFile(t, "callers: {carol: {inbox: replies.carol}}\nallow_anonymous: true"),
		Observe: func(_ host.Request, _ host.Result, failure *tiers.Error) { seen <- failure },
	})
	for _, c := range []struct {
		caller, reply string
		allowed       bool
	}{
		{".alice", "_INBOX_bob.x", false}, {".alice", "_INBOX_alice2.x", false}, {".alice", "_INBOX_alice", false},
		{".alice", "other.service", false}, {".alice", "replies.carol.x", false},
		{"", "_INBOX_bob.x", false}, {"", "_INBOX_.x", false}, {".carol", "_INBOX.x", false}, {".carol", "replies.carol2.x", false},
		{".alice", "_INBOX_alice.x", true}, {".alice", "_INBOX.x", true}, {"", "_INBOX.x", true}, {".carol", "replies.carol.x", true},
	} {
		replies, _ := conn.SubscribeSync(c.reply)
		if err := conn.PublishRequest("tools.call.quick"+c.caller, c.reply, nil); err != nil {
			t.Fatal(err)
		}
		failure, wait := <-seen, 20*time.Millisecond
		if c.allowed {
			wait = patience
		}
		if _, err := replies.NextMsg(wait); (err == nil) != c.allowed || (failure == nil) != c.allowed {
			t.Errorf("%+v: the reply: %v; the record: %v", c, err, failure)
		}
		_ = replies.Unsubscribe()
	}

	elsewhere, _ := conn.SubscribeSync("other.service")
	_ = conn.PublishRequest("$SRV.PING", "other.service", nil)
	request(t, conn, "$SRV.PING", "", nil)
	if pending, _, _ := elsewhere.Pending(); pending > 0 {
		t.Error("discovery answered outside an inbox")
	}
}

// A server that has yet to hear of a worker's leaving still sends calls its way.
func TestDrainInAClusterFailsNoCall(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for an election")
	}
	t.Parallel()
	nodes := natstest.Cluster(t)
	startServing(t, nodes[1].ClientURL(), host.Config{}, "name: a")
	conn := natstest.Connect(t, nodes[0].ClientURL())
	eventually(t, "the first server to hear of the worker", func() bool {
		_, err := conn.Request("tools.call.a", nil, patience)
		return err == nil
	})
	calling, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for calling.Err() == nil {
				if reply, err := conn.Request("tools.call.a", []byte("7"), patience); err != nil || string(reply.Data) != "7" {
					t.Errorf("got %v, %v", reply, err)
					return
				}
			}
		})
	}
	for range 8 {
		if err := startServing(t, nodes[2].ClientURL(), host.Config{}, "name: a").Drain(t.Context()); err != nil {
			t.Error(err)
		}
	}
	stop()
	callers.Wait()
}

func TestAnOversizeEntryLeavesTheListWhole(t *testing.T) {
	url := natstest.StartCore(t, &server.Options{MaxPayload: 4 << 10}).ClientURL()
	startServing(t, url, host.Config{}, "name: a", "name: b\ninput_schema: {title: "+strings.Repeat("x", 5000)+"}", "name: c")
	list, err := newClient(t, natstest.Connect(t, url), client.Config{}).List(t.Context())
	if err != nil || len(list) != 3 || !strings.Contains(fmt.Sprint(list[1].Notes), "max_payload") {
		t.Errorf("got %d tools, %v", len(list), err)
	}
}
