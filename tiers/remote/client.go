// Package remote gives a worker that is not root the tiers that need it. Their drivers
// run in a process of their own, which is package server; all else stays in the worker.
package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/internal/privilege"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/launch"
	"github.com/toolhost/toolhost/tiers/internal/workdir"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// DefaultSocket is where the system service listens.
const DefaultSocket = "/run/toolhost/driver.sock"

// A Client is a connection to a driver process.
type Client struct {
	conn *grpc.ClientConn
	// These are set if the process is this one's own.
	process  *launch.Process
	lifeline *os.File
}

// Launch starts this program again with the arguments, on which it must call the
// server's ServeParent. The process clears its sandboxes and exits when this one ends.
func Launch(ctx context.Context, args []string) (*Client, error) {
	theirs, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	process, err := launch.Start(ctx, launch.Program{
		Service: protocol.Service, Path: "/proc/self/exe", Args: append([]string{os.Args[0]}, args...),
		Env: os.Environ(), Stdin: theirs, Stderr: os.Stderr, TidiesUp: true,
	})
	if err != nil {
		lifeline.Close()
		return nil, fmt.Errorf("the driver process did not start: %w", err)
	}
	return &Client{conn: process.Conn, process: process, lifeline: lifeline}, nil
}

// Dial returns a client of the system service. It connects when first used, and again if the service restarts.
func Dial(socket string) (*Client, error) {
	pauses := backoff.DefaultConfig
	pauses.BaseDelay, pauses.MaxDelay = pauses.BaseDelay/20, pauses.BaseDelay
	conn, err := grpc.NewClient("passthrough:///driver", append(pluginrpc.DialOptions(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // the kernel says who is at each end
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: controlTimeout}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx, socket) }))...)
	return &Client{conn: conn}, err
}

func dial(ctx context.Context, socket string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("this user may not use %s; join the group that owns it, and log in again", socket)
	} else if err != nil {
		return nil, fmt.Errorf("nothing answers at %s; as root, start `toolhost driver`", socket)
	}
	// Whoever answers will see every call's data.
	if uid, err := privilege.Peer(conn); err != nil || uid != 0 && uid != os.Geteuid() {
		conn.Close()
		return nil, fmt.Errorf("the process at %s is not root, so it is no driver", socket)
	}
	return conn, nil
}

// Lost is closed if a launched process ends. It cannot be started again once root has been given up.
func (c *Client) Lost() <-chan struct{} {
	if c.process == nil {
		return nil
	}
	return c.process.Exited()
}

// Close waits for a launched process to end. The tiers must be closed first.
func (c *Client) Close() error {
	if c.process == nil {
		return c.conn.Close()
	}
	err := c.lifeline.Close()
	c.process.Close()
	return err
}

// View has the driver bring the worker's view of the files up to date, and returns the thread that is in it, if any.
func (c *Client) View(ctx context.Context) (thread string, err error) {
	var viewed protocol.Viewed
	err = c.ask(ctx, protocol.View, nil, &viewed)
	return viewed.Thread, err
}

// Tier starts a tier whose driver is the process's. Compiled modules, and images that the
// driver lacks, are kept under state. Config.InstallDir and Config.Mounts are the driver's to choose.
func (c *Client) Tier(ctx context.Context, level manifests.Tier, state string, config sandbox.Config) (*sandbox.Tier, error) {
	d := &driver{Client: c, level: level}
	err := c.ask(ctx, protocol.Open, level, &d.opened)
	if err == nil {
		d.work, err = workdir.New(filepath.Join(state, "work"))
	}
	if err != nil {
		return nil, tiers.Errorf(tiers.TierUnavailable, "the %s tier cannot run here: %s", level, tiers.AsError(err).Message)
	}
	config.InstallDir = state
	config.Pool.Memory = cmp.Or(config.Pool.Memory, d.opened.Memory)
	d.config = config
	tier, err := sandbox.New(d, d.work.Path, config)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return tier, nil
}

func (c *Client) ask(ctx context.Context, method string, request, answer any) error {
	message, err := json.Marshal(request)
	if err == nil {
		message, err = protocol.Service.Invoke(ctx, c.conn, method, message)
	}
	if err != nil {
		return explain(ctx, err)
	}
	return json.Unmarshal(message, answer)
}

// explain turns the failure of a request into a call's error.
func explain(ctx context.Context, err error) error {
	s := status.Convert(err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.Code() == codes.PermissionDenied:
		return tiers.Errorf(tiers.Denied, "the driver refuses the sandbox: %s", s.Message())
	case s.Code() == codes.Unimplemented:
		return tiers.Errorf(tiers.TierUnavailable, "the driver is of another version of toolhost; restart it with this one")
	case s.Code() == codes.Unavailable:
		return tiers.Errorf(tiers.TierUnavailable, "the driver cannot be reached: %s", lastCause(s.Message()))
	}
	return tiers.Errorf(tiers.TierUnavailable, "%s", s.Message())
}

// lastCause takes gRPC's wrapping off the error of [dial].
func lastCause(message string) string {
	if _, cause, found := strings.Cut(message, "while dialing: "); found {
		return strings.TrimSuffix(cause, `"`)
	}
	return message
}
