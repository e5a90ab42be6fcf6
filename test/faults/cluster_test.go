//go:build unix

package faults

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/testtools"
)

// patience is only ever used up by a test that fails.
const patience = 2 * time.Minute

var streams = []string{"tools_jobs", "tools_queue", "OBJ_tools_objects"}

// A cluster is three servers, whose routes go through the test, and three workers.
type cluster struct {
	t                *testing.T
	servers, workers [3]*process
	journal          string
	// isolated is one more than the index of the server whose routes carry nothing, or zero.
	isolated atomic.Int64
}

func startCluster(t *testing.T) *cluster {
	dir := t.TempDir()
	c := &cluster{t: t, journal: filepath.Join(dir, "journal")}
	must(t, os.WriteFile(c.journal, nil, 0o644))
	log, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	t.Cleanup(func() {
		for _, p := range append(c.workers[:], c.servers[:]...) {
			if p != nil {
				p.kill()
			}
		}
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the processes logged:\n%s", text[max(0, len(text)-16<<10):])
		}
	})

	// Servers tell each other of this address, and so find no way round the test's links.
	deadEnd := listen(t, func(net.Conn) {})
	var links [3][3]string
	for from := range links {
		for to := range links {
			links[from][to] = listen(t, func(conn net.Conn) { c.carry(conn, from, to) })
		}
	}
	ports := natstest.FreePorts(t, 6)
	for i := range c.servers {
		c.servers[i] = &process{t: t, log: log, role: role{
			Name: fmt.Sprint("server", i), Store: filepath.Join(dir, fmt.Sprint("store", i)), Port: ports[i], ClusterPort: ports[3+i],
			Routes: "nats://" + links[i][(i+1)%3] + ",nats://" + links[i][(i+2)%3], Advertise: deadEnd,
		}}
	}
	for _, s := range c.servers {
		s.start()
	}

	tools, module := filepath.Join(dir, "tools"), testtools.Module(t, "../../cmd/toolhost/testdata/probe")
	for name, grants := range map[string]string{"pure": "{}", "effect": "{egress: [{host: api.example.com, methods: [POST]}]}"} {
		faketier.WriteTool(t, tools, name, fmt.Sprintf("name: %s\nlimits: {timeout: 1h}\ngrants: %s", name, grants))
		must(t, os.WriteFile(filepath.Join(tools, name, "tool.wasm"), module, 0o644))
	}
	for i := range c.workers {
		c.workers[i] = &process{t: t, log: log, role: role{Name: fmt.Sprint("worker", i), Servers: c.urls(i), Tools: tools, Journal: c.journal}}
		c.workers[i].start()
	}
	return c
}

// urls lists the servers, starting with one.
func (c *cluster) urls(first int) string {
	var urls []string
	for i := range c.servers {
		urls = append(urls, fmt.Sprint("nats://127.0.0.1:", c.servers[(first+i)%3].Port))
	}
	return strings.Join(urls, ",")
}

func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// carry is the link from one server to another. Cut, it stalls as a real one
// does: neither end is told, and what was sent arrives late, when it heals.
func (c *cluster) carry(near net.Conn, from, to int) {
	far, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", c.servers[to].ClusterPort))
	if err != nil {
		return
	}
	isCut := func() bool {
		isolated := int(c.isolated.Load()) - 1
		return (isolated == from || isolated == to) && c.t.Context().Err() == nil
	}
	var directions sync.WaitGroup
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		directions.Go(func() {
			defer ends[1].Close()
			for buffer := make([]byte, 64<<10); ; {
				n, readErr := ends[0].Read(buffer)
				for isCut() {
					time.Sleep(20 * time.Millisecond)
				}
				if _, err := ends[1].Write(buffer[:n]); err != nil || readErr != nil {
					return
				}
			}
		})
	}
	directions.Wait()
}

// jetStream connects to one server, and stays with it.
func (c *cluster) jetStream(server int) jetstream.JetStream {
	js, _ := jetstream.New(natstest.Connect(c.t, fmt.Sprint("nats://127.0.0.1:", c.servers[server].Port)))
	return js
}

// leader returns the server that leads a stream, or -1, and whether the other two have caught up with it.
func (c *cluster) leader(js jetstream.JetStream, stream string) (server int, whole bool) {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
	defer cancel()
	s, err := js.Stream(ctx, stream)
	if err != nil || s.CachedInfo().Cluster == nil {
		return -1, false
	}
	group := s.CachedInfo().Cluster
	return slices.IndexFunc(c.servers[:], func(p *process) bool { return p.Name == group.Leader }),
		len(group.Replicas) == 2 && !slices.ContainsFunc(group.Replicas, func(peer *jetstream.PeerInfo) bool { return !peer.Current })
}

// awaitWhole waits until each stream has three copies that are up to date, and returns the leader of the jobs' records.
func (c *cluster) awaitWhole() (leader int) {
	c.t.Helper()
	js := c.jetStream(0)
	defer js.Conn().Close()
	for _, stream := range slices.Backward(streams) {
		eventually(c.t, stream+" to have three copies", func() (whole bool) {
			leader, whole = c.leader(js, stream)
			return whole && leader >= 0
		})
	}
	return leader
}

// A run is one start of a tool, by the journal. One that was killed has no end.
type run struct {
	pid        int
	start, end time.Time
}

// runs returns the journal, by the name in each input.
func (c *cluster) runs() map[string][]run {
	text, err := os.ReadFile(c.journal)
	must(c.t, err)
	runs := map[string][]run{}
	for line := range strings.Lines(string(text)) {
		var what, name string
		var pid int
		var at int64
		if _, err := fmt.Sscan(line, &what, &name, &pid, &at); err != nil {
			continue // it is being written
		}
		if what == "start" {
			runs[name] = append(runs[name], run{pid: pid, start: time.Unix(0, at)})
		} else if i := slices.IndexFunc(runs[name], func(r run) bool { return r.pid == pid && r.end.IsZero() }); i >= 0 {
			runs[name][i].end = time.Unix(0, at)
		}
	}
	return runs
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
