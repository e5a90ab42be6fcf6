package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
)

func oneSlot(hold *faketier.Hold, queued int) host.Config {
	config := running(hold.Run)
	config.Capacity = host.Capacity{Running: 1, Queued: queued, Wait: 2 * patience}
	return config
}

// occupy takes a slot of some worker until hold is released or the test ends.
func occupy(t *testing.T, conn *nats.Conn, hold *faketier.Hold) {
	t.Helper()
	if err := conn.PublishRequest("tools.call.slow.alice", conn.NewInbox(), nil); err != nil {
		t.Fatal(err)
	}
	<-hold.Started
}

// The permissions are those that docs/operations.md gives.
func TestFullWorkerHoldsNoCallThatAnotherCouldServe(t *testing.T) {
	url := natstest.Start(t, &server.Options{Users: []*server.User{
		{Username: "worker", Password: "p", Permissions: &server.Permissions{
			Publish:   &server.SubjectPermission{Allow: []string{"tools.peer.>"}},
			Subscribe: &server.SubjectPermission{Allow: []string{"tools.>", "$SRV.>", "_INBOX.>"}},
			Response:  &server.ResponsePermission{MaxMsgs: 1, Expires: time.Hour},
		}},
		{Username: "alice", Password: "p", Permissions: &server.Permissions{
			Publish:   &server.SubjectPermission{Allow: []string{"tools.call.*.alice", "tools.list.alice"}},
			Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX_alice.>"}},
		}},
	}}).ClientURL()
	hold := faketier.NewHold()
	config := oneSlot(hold, 10)
	config.Observe = func(req host.Request, _ host.Result, _ *tiers.Error) {
		if req.Caller != "alice" || req.Tool == "quick" && req.Version != "1.0.0" {
			t.Errorf("the request changed on its way: %+v", req)
		}
	}
	for range 2 {
		startWorker(t, natstest.Connect(t, url, nats.UserInfo("worker", "p")), config, worker.Config{})
	}
	conn := natstest.Connect(t, url, nats.UserInfo("alice", "p"), nats.CustomInboxPrefix("_INBOX_alice"))
	occupy(t, conn, hold)
	header := nats.Header{"Toolhost-Version": {"1.0.0"}}
	for range 20 {
		if reply := request(t, conn, "tools.call.quick.alice", "7", header); string(reply.Data) != "7" || reply.Header.Get("Toolhost-Tier") != "wasm" {
			t.Fatalf("got %s with %v", reply.Data, reply.Header)
		}
		wantFailure(t, request(t, conn, "tools.call.quick.alice", "{", header), 400, "invalid_input", "JSON")
	}
}

func TestFullFleetAnswersBusy(t *testing.T) {
	conn := natstest.Connect(t, natstest.Start(t, nil).ClientURL())
	hold := faketier.NewHold()
	config := oneSlot(hold, 1)
	for range 2 {
		startWorker(t, conn, config, worker.Config{})
	}
	occupy(t, conn, hold)
	occupy(t, conn, hold)
	replies, _ := conn.SubscribeSync("_INBOX.reply")
	for range 3 { // one more than the two queues hold
		if err := conn.PublishRequest("tools.call.quick", "_INBOX.reply", nil); err != nil {
			t.Fatal(err)
		}
	}
	reply, err := replies.NextMsg(patience)
	if err != nil {
		t.Fatal(err)
	}
	wantFailure(t, reply, 429, "busy", "")
}

func TestPeerThatFails(t *testing.T) {
	conn := natstest.Connect(t, natstest.Start(t, nil).ClientURL())
	hold := faketier.NewHold()
	startWorker(t, conn, oneSlot(hold, 10), worker.Config{})
	occupy(t, conn, hold)
	offered := make(chan struct{}, 100)
	if _, err := conn.Subscribe("tools.peer.v1.note.all", func(msg *nats.Msg) {
		var asked struct {
			From   string
			Survey int
		}
		_ = json.Unmarshal(msg.Data, &asked)
		_ = conn.Publish("tools.peer.v1.note."+asked.From, fmt.Appendf(nil, `{"from":"peer","survey":%d,"offer":{"free":1}}`, asked.Survey))
		if asked.Survey != 0 {
			offered <- struct{}{}
		}
	}); err != nil {
		t.Fatal(err)
	}
	notes, _ := conn.SubscribeSync("tools.peer.v1.note.peer")
	if _, err := notes.NextMsg(patience); err != nil { // the worker's greeting
		t.Fatal(err)
	}

	// It takes the call and dies.
	taken, _ := conn.SubscribeSync("tools.peer.v1.call.peer.>")
	wantFailure(t, request(t, conn, "tools.call.quick", "", nats.Header{"Toolhost-Timeout": {"1s"}}), 502, "outcome_unknown", "may have run")
	<-offered

	// It leaves between its offer and the call, which then stays.
	if err := errors.Join(taken.Unsubscribe(), conn.Flush()); err != nil {
		t.Fatal(err)
	}
	go func() {
		<-offered
		time.Sleep(50 * time.Millisecond)
		close(hold.Release)
	}()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if _, err := newClient(t, conn, client.Config{}).Call(ctx, client.Request{Tool: "quick"}); err != nil {
		t.Error(err)
	}
}
