package auditstream_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/auditstream"
	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/manifests"
)

type rig struct {
	*auditstream.Stream
	t     *testing.T
	conn  *nats.Conn
	js    jetstream.JetStream
	trail *audit.Trail
	next  int
}

// newRig has a strict trail, so that each record is a batch.
func newRig(t *testing.T, url string) *rig {
	t.Helper()
	r := &rig{t: t, conn: natstest.Connect(t, url, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond))}
	r.js, _ = jetstream.New(r.conn)
	r.Stream, _ = auditstream.New(r.conn, "")
	var err error
	if r.trail, err = audit.Open(audit.Config{Strict: true, Spool: t.TempDir()}); err != nil {
		t.Fatal(err)
	}
	r.trail.Start(r.Stream)
	t.Cleanup(func() { _ = r.trail.Close() })
	return r
}

// record adds calls whose ids count up, of the tools "even" and "odd".
func (r *rig) record(calls int) {
	r.t.Helper()
	for range calls {
		result := host.Result{ID: fmt.Sprint(r.next), Tier: manifests.Wasm, Times: host.Times{Start: time.Now()}}
		if err := r.trail.Record(host.Request{Tool: []string{"even", "odd"}[r.next%2]}, result, nil); err != nil {
			r.t.Fatal(err)
		}
		r.next++
	}
}

func (r *rig) settle() {
	r.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); r.trail.Stats().Spooled > 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("the spool did not empty: %+v", r.trail.Stats())
		}
	}
}

func (r *rig) ids(q auditstream.Query) (ids []string) {
	r.t.Helper()
	r.settle()
	if err := r.Read(r.t.Context(), q, func(record audit.Record) error { ids = append(ids, record.ID); return nil }); err != nil {
		r.t.Fatal(err)
	}
	return ids
}

func (r *rig) want(q auditstream.Query, want string) {
	r.t.Helper()
	if got := strings.Join(r.ids(q), " "); got != want {
		r.t.Errorf("%+v: got %q, want %q", q, got, want)
	}
}

func TestReading(t *testing.T) {
	r := newRig(t, natstest.Start(t, nil).ClientURL())
	if _, err := r.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	r.want(auditstream.Query{Last: 5}, "")
	r.record(60)
	middle := time.Now()
	r.record(3)

	r.want(auditstream.Query{Last: 2}, "61 62")
	r.want(auditstream.Query{Last: 7, Filter: audit.Filter{Tool: "odd"}}, "49 51 53 55 57 59 61")
	r.want(auditstream.Query{Last: 1, Filter: audit.Filter{ID: "0"}}, "0")
	r.want(auditstream.Query{Last: 1, Filter: audit.Filter{Until: middle}}, "59")
	r.want(auditstream.Query{Filter: audit.Filter{Since: middle}}, "60 61 62")
	r.want(auditstream.Query{Filter: audit.Filter{Since: middle.Add(time.Hour)}}, "")
	if all, latest := r.ids(auditstream.Query{}), r.ids(auditstream.Query{Last: 1000}); len(all) != 63 || !slices.Equal(all, latest) {
		t.Errorf("got %q and %q", all, latest)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var followed []string
	enough := errors.New("enough")
	err := r.Read(ctx, auditstream.Query{Last: 1, Follow: true}, func(record audit.Record) error {
		if followed = append(followed, record.ID); len(followed) == 3 {
			return enough
		}
		r.record(1)
		return nil
	})
	if !errors.Is(err, enough) || !slices.Equal(followed, []string{"62", "63", "64"}) {
		t.Errorf("following got %q, %v", followed, err)
	}
}

func TestRepeatsAndStrangersArePassedOver(t *testing.T) {
	r := newRig(t, natstest.Start(t, nil).ClientURL())
	r.record(1)
	r.settle()
	stream, _ := r.js.Stream(t.Context(), "tools_audit")
	first, err := stream.GetMsg(t.Context(), 1)
	if err != nil {
		t.Fatal(err)
	}
	// A batch can come again after the server has forgotten it.
	config := stream.CachedInfo().Config
	config.Duplicates = 100 * time.Millisecond
	if _, err := r.js.UpdateStream(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	storedAgain := func() bool {
		ack, err := r.js.PublishMsg(t.Context(), &nats.Msg{Subject: first.Subject, Header: first.Header, Data: first.Data})
		return err == nil && !ack.Duplicate
	}
	for deadline := time.Now().Add(time.Minute); !storedAgain() && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
	}
	// A tool's output can be a batch, but a reply has none of the trail's headers.
	if _, err := r.js.Publish(t.Context(), first.Subject, first.Data); err != nil {
		t.Fatal(err)
	}
	r.record(1)
	var complaints []string
	r.want(auditstream.Query{Unreadable: func(err error) { complaints = append(complaints, err.Error()) }}, "0 1")
	if len(complaints) != 1 || !strings.HasPrefix(complaints[0], "message 3 of stream tools_audit") {
		t.Errorf("got %q", complaints)
	}
	if stream.Purge(t.Context()) == nil || stream.DeleteMsg(t.Context(), 1) == nil {
		t.Error("records can be removed")
	}
}

func TestNothingIsLostWhileTheServerIsAway(t *testing.T) {
	options := &server.Options{StoreDir: t.TempDir(), JetStreamMaxStore: 100 << 20} // too small for the usual stream
	first := natstest.Start(t, options)
	options.Port = first.Addr().(*net.TCPAddr).Port
	r := newRig(t, first.ClientURL())
	r.record(2)
	natsserver.Stop(first)
	r.record(2)
	if stats := r.trail.Stats(); !stats.Away || stats.Spooled == 0 {
		t.Errorf("got %+v", stats)
	}
	natstest.Start(t, options)
	r.want(auditstream.Query{}, "0 1 2 3")

	if err := r.js.DeleteStream(t.Context(), "tools_audit"); err != nil {
		t.Fatal(err)
	}
	r.record(1)
	r.want(auditstream.Query{}, "4")
}

func TestNothingIsLostWithTheLeader(t *testing.T) {
	if testing.Short() {
		t.Skip("an election takes seconds")
	}
	nodes := natstest.Cluster(t)
	r := newRig(t, nodes[0].ClientURL()+","+nodes[1].ClientURL()+","+nodes[2].ClientURL())
	r.record(20)
	r.settle()
	leader := slices.IndexFunc(nodes, func(s *server.Server) bool { return s.JetStreamIsStreamLeader("$G", "tools_audit") })
	natsserver.Stop(nodes[leader])
	r.record(20)
	r.settle()
	var ids []string
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		ids = nil // reading needs the cluster's own leader, which may have gone too
		if r.Read(t.Context(), auditstream.Query{}, func(record audit.Record) error { ids = append(ids, record.ID); return nil }) == nil {
			break
		}
	}
	if slices.Sort(ids); len(ids) != 40 || len(slices.Compact(ids)) != 40 {
		t.Errorf("got %q", ids)
	}
}

func TestErrorsNameTheMend(t *testing.T) {
	for want, s := range map[string]*server.Server{"needs JetStream": natstest.StartCore(t, nil), "no stream tools_audit": natstest.Start(t, nil)} {
		stream, _ := auditstream.New(natstest.Connect(t, s.ClientURL()), "")
		if err := stream.Read(t.Context(), auditstream.Query{}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
