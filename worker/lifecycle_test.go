package worker_test

import (
	"context"
	"errors"
	"net"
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
	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
)

func TestOverloadAnswersBusy(t *testing.T) {
	const slots, queued, sent = 100, 50, 1000
	hold := faketier.NewHold()
	config := running(hold.Run)
	config.Capacity = host.Capacity{Running: slots, Queued: queued, Wait: patience}
	conn := serve(t, nil, config)
	replies, _ := conn.SubscribeSync("_INBOX.reply")
	for range sent {
		if err := conn.PublishRequest("tools.call.slow", "_INBOX.reply", nil); err != nil {
			t.Fatal(err)
		}
	}
	for i := range sent {
		if i == sent-slots-queued {
			close(hold.Release)
		}
		reply, err := replies.NextMsg(patience)
		if err != nil {
			t.Fatalf("reply %d: %v", i, err)
		}
		if i < sent-slots-queued {
			wantFailure(t, reply, 429, "busy", "queue is full")
		} else if string(reply.Data) != "{}" {
			t.Fatalf("reply %d: %s", i, reply.Data)
		}
	}
}

// Calls that never block fill no queue of the host's: they pile up unread.
func TestFloodOfQuickCallsAnswersBusy(t *testing.T) {
	const sent = 5000
	url := natstest.Start(t, nil).ClientURL()
	line := &stallingDialer{}
	workerConn, conn := natstest.Connect(t, url, nats.SetCustomDialer(line)), natstest.Connect(t, url)
	config := host.Config{Capacity: host.Capacity{Running: sent}}
	startWorker(t, workerConn, config, worker.Config{})
	replies, _ := conn.SubscribeSync("_INBOX.reply")
	before := runtime.NumGoroutine()

	line.writing.Lock()
	resume := sync.OnceFunc(line.writing.Unlock)
	defer resume()
	input := []byte(`"` + strings.Repeat("x", 100) + `"`)
	for range sent {
		if err := conn.PublishRequest("tools.call.quick", "_INBOX.reply", input); err != nil {
			t.Fatal(err)
		}
	}
	eventually(t, "the calls to arrive", func() bool { return atomic.LoadUint64(&workerConn.InMsgs) >= sent })
	if n := runtime.NumGoroutine() - before; n > 500 {
		t.Errorf("%d goroutines wait to reply", n)
	}
	resume()

	statuses := map[string]int{}
	for range sent {
		reply, err := replies.NextMsg(patience)
		if err != nil {
			t.Fatal(err)
		}
		statuses[reply.Header.Get("Nats-Service-Error-Code")]++
	}
	if len(statuses) != 2 || statuses[""] < 1024 || statuses["429"] < sent/2 {
		t.Errorf("replies by status: %v", statuses)
	}
}

// A stallingDialer makes connections that cannot write while it is locked.
type stallingDialer struct{ writing sync.Mutex }

type stallingConn struct {
	net.Conn
	*stallingDialer
}

func (d *stallingDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return stallingConn{conn, d}, err
}

func (c stallingConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.Conn.Write(p)
}

// nats.go turns a message like this into an error of the subscription that reads it.
func TestRequestThatLooksLikeAStatusStopsNothing(t *testing.T) {
	conn := serve(t, nil, host.Config{})
	for range 3 {
		if err := conn.PublishMsg(&nats.Msg{Subject: "tools.call.quick", Reply: "_INBOX.reply", Header: nats.Header{"Status": {"503"}}}); err != nil {
			t.Fatal(err)
		}
	}
	request(t, conn, "tools.call.quick", "", nil)
}

func TestDrainLosesNoCall(t *testing.T) {
	url := natstest.Start(t, nil).ClientURL()
	hold := faketier.NewHold()
	leavingConn := natstest.Connect(t, url)
	leaving := startWorker(t, leavingConn, running(hold.Run), worker.Config{})
	c := newClient(t, natstest.Connect(t, url), client.Config{BusyRetries: -1})
	call := func(tool string) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if _, err := c.Call(ctx, client.Request{Tool: tool}); err != nil {
			t.Errorf("%s: %v", tool, err)
		}
	}
	var calls sync.WaitGroup
	calls.Go(func() { call("slow") })
	<-hold.Started
	startWorker(t, natstest.Connect(t, url), host.Config{}, worker.Config{})
	streaming, stop := context.WithCancel(t.Context())
	for range 8 {
		calls.Go(func() {
			for streaming.Err() == nil {
				call("quick")
			}
		})
	}
	eventually(t, "the stream to flow", func() bool { return leavingConn.Stats().InMsgs > 100 })
	subscribed := leavingConn.NumSubscriptions()
	calls.Go(func() {
		defer stop()
		if err := leaving.Drain(t.Context()); err != nil {
			t.Error(err)
		}
		leavingConn.Close()
	})
	eventually(t, "the worker to leave", func() bool { return leavingConn.NumSubscriptions() < subscribed/2 })
	close(hold.Release)
	calls.Wait()
}

func TestDrainCancelsAtItsDeadline(t *testing.T) {
	conn := natstest.Connect(t, natstest.Start(t, nil).ClientURL())
	hold := faketier.NewHold()
	w := startWorker(t, conn, running(hold.Run), worker.Config{})
	go func() {
		<-hold.Started
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_ = w.Drain(ctx)
	}()
	wantFailure(t, request(t, conn, "tools.call.slow", "", nil), 499, "cancelled", "")
}

func TestWorkerOutlastsItsServer(t *testing.T) {
	first := natstest.Start(t, nil)
	port := first.Addr().(*net.TCPAddr).Port
	workerConn := natstest.Connect(t, first.ClientURL(), nats.MaxReconnects(-1), nats.ReconnectWait(5*time.Millisecond), nats.ReconnectJitter(0, 0))
	w := startWorker(t, workerConn, host.Config{}, worker.Config{})
	natsserver.Stop(first)
	second := natstest.Start(t, &server.Options{Port: port})
	conn := natstest.Connect(t, second.ClientURL())
	eventually(t, "the worker to answer again", func() bool {
		_, err := conn.Request("tools.call.quick", nil, patience)
		return err == nil
	})

	natsserver.Stop(second)
	eventually(t, "the worker to notice", workerConn.IsReconnecting)
	if err := w.Drain(t.Context()); err == nil {
		t.Error("Drain vouched for replies with no server")
	}
}

func TestStartFailsWithoutPermission(t *testing.T) {
	s := natstest.Start(t, &server.Options{Users: []*server.User{{Username: "w", Password: "p", Permissions: &server.Permissions{
		Subscribe: &server.SubjectPermission{Allow: []string{"other.>"}},
	}}}})
	conn := natstest.Connect(t, s.ClientURL(), nats.UserInfo("w", "p"), quietly)
	if _, err := worker.Start(conn, newHost(t, host.Config{}), worker.Config{}); !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("got %v", err)
	}
}
