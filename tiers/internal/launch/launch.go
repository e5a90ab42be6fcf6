// Package launch starts a program through go-plugin, with gRPC and mutual TLS.
//
// It has a runner of its own, because go-plugin's hands over this process's
// standard input, and leaves the program running if this process is killed.
package launch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"

	"github.com/toolhost/toolhost/internal/pluginrpc"
)

// A Program is what to start. It gets no variables but Env and go-plugin's.
type Program struct {
	Service pluginrpc.Service
	Path    string
	Args    []string // with the program's name first
	Dir     string
	Env     []string
	// Stdin may be nil, for none.
	Stdin, Stderr *os.File
	// TidiesUp means that the program sees for itself when this process has ended, and is not killed then.
	TidiesUp bool
}

// A Process is a program that has answered.
type Process struct {
	Conn *grpc.ClientConn

	client *plugin.Client
	child  *child
}

// Start returns once the program has answered, or ctx has ended. After an error it is not running.
func Start(ctx context.Context, program Program) (*Process, error) {
	c := &child{Program: program, exited: make(chan struct{}), greeted: make(chan struct{})}
	p := &Process{child: c, client: plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  program.Service.Handshake(),
		Plugins:          program.Service.Plugins(),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		AutoMTLS:         true,
		SkipHostEnv:      true,
		StartTimeout:     24 * time.Hour, // ctx bounds it
		Logger:           hclog.NewNullLogger(),
		GRPCDialOptions:  pluginrpc.DialOptions(),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: socketParent()},
		RunnerFunc: func(_ hclog.Logger, cmd *exec.Cmd, socketDir string) (runner.Runner, error) {
			c.ctx, c.handshake, c.socketDir = ctx, cmd.Env, socketDir
			return c, nil
		},
	})}
	err := p.connect()
	// The one connection has been made, so no socket need be left for a killed process to leak.
	_ = os.RemoveAll(c.socketDir)
	if c.cmd == nil {
		return nil, err
	}
	if c.spare() && err == nil {
		return p, nil
	}
	p.Kill()
	p.Close()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, c.explain(err)
}

func (p *Process) connect() error {
	protocol, err := p.client.Client()
	if err != nil {
		return err
	}
	if err := protocol.Ping(); err != nil {
		return err
	}
	conn, err := protocol.Dispense(string(p.child.Service))
	p.Conn, _ = conn.(*grpc.ClientConn)
	return err
}

// socketParent leaves room in the 104 bytes of a socket's path.
func socketParent() string {
	if len(os.TempDir()) > 60 && runtime.GOOS != "windows" {
		return "/tmp"
	}
	return os.TempDir()
}

// PID is the process's id.
func (p *Process) PID() int { return p.child.cmd.Process.Pid }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.child.exited }

// Fate says how the process ended, once it has.
func (p *Process) Fate() *os.ProcessState { return p.child.cmd.ProcessState }

// Kill ends the process and those that it started, and waits for that.
func (p *Process) Kill() {
	_ = p.child.Kill(context.Background())
	<-p.child.exited
}

// Close waits for the process to end, and frees the connection.
func (p *Process) Close() {
	<-p.child.exited
	if p.Conn != nil {
		_ = p.Conn.Close()
	}
	p.client.Kill()
}

// A child is go-plugin's view of the process.
type child struct {
	Program
	ctx       context.Context
	handshake []string
	socketDir string

	cmd     *exec.Cmd // set once it has started
	spare   func() bool
	stdout  io.ReadCloser
	exited  chan struct{}
	killing sync.Mutex // held to signal it, and to close exited

	greeted  chan struct{}
	greeting string // the first line of its standard output
}

func (c *child) Start(context.Context) error {
	output, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	started := make(chan error)
	go func() {
		// The parent-death signal is sent when the thread that started the child ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := c.spawn(theirs)
		if started <- err; err != nil {
			return
		}
		_ = c.cmd.Wait()
		c.killing.Lock()
		defer c.killing.Unlock()
		killGroup(c.cmd.Process)
		_ = output.SetReadDeadline(time.Now().Add(time.Second)) // a process that left its group may hold the pipe
		close(c.exited)
	}()
	if err := <-started; err != nil {
		output.Close()
		return err
	}
	c.spare = context.AfterFunc(c.ctx, func() { _ = c.Kill(c.ctx) })
	var forGoPlugin *io.PipeWriter
	c.stdout, forGoPlugin = io.Pipe()
	go c.relayGreeting(output, forGoPlugin)
	return nil
}

func (c *child) spawn(stdout *os.File) error {
	for pause := time.Millisecond; ; pause *= 2 {
		cmd := &exec.Cmd{Path: c.Path, Args: c.Args, Dir: c.Dir, Env: append(c.Env[:len(c.Env):len(c.Env)], c.handshake...),
			Stdout: stdout, Stderr: c.Program.Stderr, SysProcAttr: attributes(c.TidiesUp)}
		if c.Stdin != nil {
			cmd.Stdin = c.Stdin
		}
		err := cmd.Start()
		if err == nil {
			c.cmd = cmd
		}
		// A program that was just written is busy for as long as another fork holds a copy of its descriptor.
		if !errors.Is(err, syscall.ETXTBSY) || pause > time.Second {
			return err
		}
		time.Sleep(pause)
	}
}

// relayGreeting passes on the first line only. go-plugin stops reading at a long one, which would block the program.
func (c *child) relayGreeting(output *os.File, to *io.PipeWriter) {
	defer output.Close()
	line, _ := bufio.NewReaderSize(output, 16<<10).ReadSlice('\n')
	c.greeting = string(line)
	close(c.greeted)
	_, _ = to.Write(line)
	to.Close()
	_, _ = io.Copy(io.Discard, output)
}

// explain words a failed start, after the process has ended.
func (c *child) explain(err error) error {
	<-c.greeted
	switch line := strings.TrimSpace(c.greeting); {
	case c.greeting == "":
		return fmt.Errorf("it ended before it served (%s)", c.cmd.ProcessState)
	case !strings.HasPrefix(line, strconv.Itoa(plugin.CoreProtocolVersion)+"|"):
		return fmt.Errorf("it printed %.200q to standard output, which carries go-plugin's handshake; until it serves, it must print only to standard error", line)
	default:
		return fmt.Errorf("its handshake failed: %.500s", fmt.Sprint(err))
	}
}

func (c *child) Kill(context.Context) error {
	select {
	case <-c.greeted:
		if c.greeting == "" { // it is on its way out, and its own status says more than our signal would
			select {
			case <-c.exited:
			case <-time.After(time.Second):
			}
		}
	default:
	}
	c.killing.Lock()
	defer c.killing.Unlock()
	select {
	case <-c.exited:
	default:
		killGroup(c.cmd.Process)
	}
	return nil
}

func (c *child) Wait(context.Context) error {
	<-c.exited
	return nil
}

// PluginToHost keeps a program from sending this process to any address but its own.
func (c *child) PluginToHost(network, address string) (string, string, error) {
	if network == "unix" && filepath.Dir(address) == filepath.Clean(c.socketDir) ||
		runtime.GOOS == "windows" && network == "tcp" && strings.HasPrefix(address, "127.0.0.1:") {
		return network, address, nil
	}
	return "", "", fmt.Errorf("it listens on %.100q, and not where it was told to", address)
}

func (c *child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

func (c *child) Stdout() io.ReadCloser           { return c.stdout }
func (c *child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (c *child) Name() string                    { return c.Path }
func (c *child) ID() string                      { return c.socketDir }
func (c *child) Diagnose(context.Context) string { return "" }
