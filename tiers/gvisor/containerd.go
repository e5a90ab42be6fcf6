//go:build linux

package gvisor

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/internal/rundir"
)

const (
	namespace = "toolhost"
	// bundlesDir is where containerd keeps a folder for each sandbox, beneath its state.
	bundlesDir = "io.containerd.runtime.v2.task/" + namespace
)

//go:embed containerd.toml
var daemonConfig []byte

// A daemon is the private containerd. It is started again if it dies, and dies with this process.
type daemon struct {
	args, env []string
	socket    string
	group     cgroup.Group
	log       *slog.Logger
	output    console
	launching sync.Mutex

	stop   func()
	exited chan struct{} // closed the first time that it exits
}

func startDaemon(in *rundir.Instance, program, shimDir string, log *slog.Logger) (*daemon, error) {
	// runsc puts a sandbox's cgroup beneath containerd's on v1, and beside it on v2.
	parent := in.Cgroup.Child(rundir.CgroupName(in.ID))
	d := &daemon{
		socket: in.Path("containerd.sock"),
		env:    []string{"PATH=" + shimDir + ":/usr/sbin:/usr/bin:/sbin:/bin"},
		group:  parent.Child("containerd"),
		log:    log,
		exited: make(chan struct{}),
	}
	err := d.group.Create()
	if err == nil {
		err = parent.Share()
	}
	if err == nil {
		err = parent.Weigh(runtime.GOMAXPROCS(0))
	}
	if err == nil {
		err = d.group.CheckLimits()
	}
	if err != nil {
		return nil, fmt.Errorf("it could not enforce limits: %w", err)
	}
	config := in.Path("containerd.toml")
	if err := os.WriteFile(config, daemonConfig, 0o600); err != nil {
		return nil, err
	}
	d.args = []string{program, "--config", config, "--log-level", "error", "--root", in.Path("root"), "--state", in.Path(stateDir), "--address", d.socket}
	ctx, cancel := context.WithCancel(context.Background())
	var supervising sync.WaitGroup
	supervising.Go(func() { d.supervise(ctx) })
	d.stop = func() {
		cancel()
		supervising.Wait()
	}
	return d, nil
}

func (d *daemon) supervise(ctx context.Context) {
	// The parent-death signal is sent when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	markExited := sync.OnceFunc(func() { close(d.exited) })
	for pause := time.Duration(0); ; {
		began := time.Now()
		err := d.run(ctx)
		if ctx.Err() != nil {
			return
		}
		fmt.Fprintln(&d.output, err)
		markExited()
		if pause = min(2*pause, 10*time.Second); pause == 0 || time.Since(began) > time.Minute {
			pause = 50 * time.Millisecond
		}
		d.log.Error("containerd ended, and will be started again", "error", err, "output", d.output.String())
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (d *daemon) run(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, d.args[0], d.args[1:]...)
	cmd.Env, cmd.Dir = d.env, "/"
	cmd.Stdout, cmd.Stderr = &d.output, &d.output
	// A group of its own spares it the terminal's Ctrl-C, so that calls can drain.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	if err := d.launch(cmd); err != nil {
		return err
	}
	return cmd.Wait()
}

func (d *daemon) launch(cmd *exec.Cmd) error {
	d.launching.Lock()
	defer d.launching.Unlock()
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := d.group.Add(cmd.Process.Pid); err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return nil
}

// connect reaches containerd only once it is in its cgroup, or a shim could be left outside.
func (d *daemon) connect(ctx context.Context, _ string) (net.Conn, error) {
	d.launching.Lock()
	defer d.launching.Unlock()
	return new(net.Dialer).DialContext(ctx, "unix", d.socket)
}

func (d *daemon) dial(ctx context.Context) (*containerd.Client, error) {
	client, err := dial(ctx, d.socket, d.exited, grpc.WithContextDialer(d.connect))
	if err != nil {
		return nil, fmt.Errorf("%w: %s; `toolhost setup` installs one that works", err, d.output.String())
	}
	return client, nil
}

// dial connects to containerd. Given a channel, it waits for the socket to appear until that closes.
func dial(ctx context.Context, address string, exited <-chan struct{}, options ...grpc.DialOption) (*containerd.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	address = strings.TrimPrefix(address, "unix://")
	for {
		conn, err := net.Dial("unix", address)
		if err == nil {
			conn.Close()
			break
		}
		if exited == nil {
			return nil, fmt.Errorf("containerd does not answer: %w", err)
		}
		select {
		case <-exited:
			return nil, errors.New("containerd ended as it started")
		case <-ctx.Done():
			return nil, fmt.Errorf("containerd did not start: %w", ctx.Err())
		case <-time.After(3 * time.Millisecond):
		}
	}
	// Requests wait through a restart of containerd, and find it soon after.
	client, err := containerd.New(address, containerd.WithDefaultNamespace(namespace), containerd.WithDefaultRuntime(runtimeName),
		containerd.WithExtraDialOpts(append(options,
			grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
				MinConnectTimeout: 10 * time.Second,
			}),
		)))
	if err != nil {
		return nil, err
	}
	if _, err := client.Version(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("containerd does not answer: %w", err)
	}
	return client, nil
}

// A console keeps the first and last of what a process prints.
type console struct {
	mu  sync.Mutex
	log outcome.Log
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log.Limit = 4 << 10
	return c.log.Write(p)
}

func (c *console) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.ToValidUTF8(strings.TrimSpace(string(c.log.Bytes())), "\uFFFD")
}
