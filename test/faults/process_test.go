//go:build unix

package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm"
	"github.com/toolhost/toolhost/worker"
)

const (
	roleVariable = "TOOLHOST_FAULT_ROLE"
	lease        = 3 * time.Second
	storeSize    = 64 << 20
)

// A role is what this program is when the test starts it: a server if it has a Store, and otherwise a worker.
type role struct {
	Name string

	Store             string
	Port, ClusterPort int
	Routes, Advertise string

	Servers, Tools, Journal string
}

func TestMain(m *testing.M) {
	text := os.Getenv(roleVariable)
	if text == "" {
		os.Exit(m.Run())
	}
	go func() { // it must not outlive the test
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	stopped, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	var r role
	err := json.Unmarshal([]byte(text), &r)
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil)).With("process", r.Name)
	if err == nil && r.Store != "" {
		err = r.runServer(stopped, logger)
	} else if err == nil {
		err = r.runWorker(stopped, logger)
	}
	if stop(); err != nil {
		logger.Error("failed", "error", err)
		os.Exit(1)
	}
}

func (r role) runServer(stopped context.Context, logger *slog.Logger) error {
	s, err := natsserver.Start(&server.Options{
		ServerName: r.Name, Host: "127.0.0.1", Port: r.Port, MaxPayload: server.MAX_PAYLOAD_SIZE,
		StoreDir: r.Store, JetStreamMaxStore: 1 << 30, JetStreamMaxMemory: 1 << 20,
		Cluster: server.ClusterOpts{Name: "faults", Host: "127.0.0.1", Port: r.ClusterPort, Advertise: r.Advertise},
		Routes:  server.RoutesFromStr(r.Routes),
	}, logger)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	<-stopped.Done()
	natsserver.Stop(s)
	return nil
}

func (r role) runWorker(stopped context.Context, logger *slog.Logger) error {
	journal, err := os.OpenFile(r.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	tier, err := wasm.New(wasm.Config{})
	if err != nil {
		return err
	}
	h, err := host.New(host.Config{
		Tiers: []tiers.Tier{journalled{Tier: tier, journal: journal}}, TrustManifests: true, Capacity: host.Capacity{Running: 32},
	})
	if err != nil {
		return err
	}
	if err := h.Load(stopped, r.Tools); err != nil {
		return err
	}
	conn, err := connect(r.Servers)
	if err != nil {
		return err
	}
	w, err := worker.Start(conn, h, worker.Config{Logger: logger, Stores: worker.StoreConfig{Size: storeSize, Lease: lease}})
	if err != nil {
		return err
	}
	fmt.Println("ready")
	<-stopped.Done()
	return w.Drain(context.Background())
}

// connect starts at the first of the servers, so that the test knows who is where.
func connect(servers string, options ...nats.Option) (*nats.Conn, error) {
	return nats.Connect(servers, append(options, nats.DontRandomize(), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond),
		nats.Timeout(10*time.Second), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
}

// journalled notes the start and end of each run in a file that no fault touches, which is how the test knows what really ran.
type journalled struct {
	tiers.Tier
	runner  tiers.Runner
	journal *os.File
}

type journalledRunner journalled

func (j journalled) Load(ctx context.Context, tool *manifests.Tool) (_ tiers.Runner, err error) {
	j.runner, err = j.Tier.Load(ctx, tool)
	return journalledRunner(j), err
}

func (j journalledRunner) Close() error { return j.runner.Close() }

func (j journalledRunner) Run(ctx context.Context, call tiers.Call) (tiers.Result, error) {
	var in input
	_ = json.Unmarshal(call.Input, &in) // the host has checked it
	name, _, _ := strings.Cut(in.Echo, " ")
	note := func(what string) { fmt.Fprintln(j.journal, what, name, os.Getpid(), time.Now().UnixNano()) }
	note("start")
	defer note("end")
	return j.runner.Run(ctx, call)
}

// A process is a server or a worker, which can be stopped and started again.
type process struct {
	role
	t   *testing.T
	log *os.File
	cmd *exec.Cmd
}

func (p *process) start() {
	p.t.Helper()
	text, _ := json.Marshal(p.role)
	p.cmd = exec.Command(os.Args[0])
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), roleVariable+"="+string(text)), p.log
	_, err := p.cmd.StdinPipe()
	must(p.t, err)
	stdout, err := p.cmd.StdoutPipe()
	must(p.t, err)
	must(p.t, p.cmd.Start())
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		p.t.Fatalf("%s did not start", p.Name)
	}
}

func (p *process) kill() {
	if p.cmd != nil && p.cmd.ProcessState == nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	}
}

func (p *process) restart() {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	process := p.cmd.Process
	defer time.AfterFunc(patience, func() { _ = process.Kill() }).Stop()
	if err := p.cmd.Wait(); err != nil {
		p.t.Errorf("%s did not stop cleanly: %v", p.Name, err)
	}
	p.start()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
