package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

// startAllowance is what call allows, beyond a tool's timeout, for a queue and a cold start.
const startAllowance = time.Minute

// clientFlags reach a fleet of workers.
type clientFlags struct {
	nats   natsFlags
	config client.Config
}

func (f *clientFlags) register(flags *pflag.FlagSet) {
	f.nats.register(flags)
	registerPrefix(flags, &f.config.Prefix)
	flags.StringVar(&f.config.Caller, "caller", "", "ask as `NAME`, which the NATS user's permissions must allow")
}

// A fleet is a client and its connection.
type fleet struct {
	*client.Client
	conn *nats.Conn
	// refusals gets the server's word that permissions forbid a request, which would otherwise only time out.
	refusals chan error
}

// connect takes replies in the caller's own inbox, unless one is named or the server allows only the common one.
func (f *clientFlags) connect(options ...nats.Option) (*fleet, error) {
	if f.config.Caller != "" {
		own, err := f.dial(append(options, inboxByDefault("_INBOX_"+f.config.Caller))...)
		if !errors.Is(err, tiers.Denied) {
			return own, err
		}
	}
	return f.dial(options...)
}

func inboxByDefault(prefix string) nats.Option {
	return func(o *nats.Options) error {
		o.InboxPrefix = cmp.Or(o.InboxPrefix, prefix)
		return nil
	}
}

func (f *clientFlags) dial(options ...nats.Option) (*fleet, error) {
	refusals := make(chan error, 1)
	conn, err := f.nats.connect(append([]nats.Option{nats.NoReconnect(), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) && len(refusals) == 0 {
			refusals <- err
		}
	})}, options...)...)
	if err != nil {
		return nil, err
	}
	c, err := client.New(conn, f.config)
	if err != nil {
		conn.Close()
		return nil, usageError(err)
	}
	if err := checkInbox(conn); err != nil {
		conn.Close()
		return nil, err
	}
	return &fleet{c, conn, refusals}, nil
}

// checkInbox fails if replies could not arrive, before a tool runs for nobody.
func checkInbox(conn *nats.Conn) error {
	inbox, err := conn.SubscribeSync(conn.NewInbox() + ".*")
	if err != nil {
		return err
	}
	if err := errors.Join(inbox.Unsubscribe(), conn.Flush()); err != nil {
		return err
	}
	if err := conn.LastError(); errors.Is(err, nats.ErrPermissionViolation) {
		return tiers.Errorf(tiers.Denied, "%v; check --inbox-prefix and the NATS user's permissions", err)
	}
	return nil
}

// ask makes one request, and ends it if the server refuses it.
func (f *fleet) ask(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = request(ctx)
	}()
	select {
	case <-done:
		return err
	case refusal := <-f.refusals:
		cancel()
		<-done
		return tiers.Errorf(tiers.Denied, "%v; check --caller and the NATS user's permissions", refusal)
	}
}

func (f *fleet) list(ctx context.Context, timeout time.Duration) (tools []client.Tool, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = f.ask(ctx, func(ctx context.Context) (err error) {
		tools, err = f.List(ctx)
		return err
	})
	return tools, err
}

type callCommand struct {
	client clientFlags
	call   fleetCallFlags
}

func newCallCommand() *cobra.Command {
	c := &callCommand{}
	cmd := &cobra.Command{
		Use:     "call NAME [INPUT]",
		Short:   "Call a tool that a worker serves",
		Long:    "Call a tool that a worker serves, and print its result.\n\n" + inputHelp,
		Example: `  toolhost call wordcount '{"text":"a b"}' --nats nats://127.0.0.1:4222`,
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := c.run(cmd, args[0], args[1:])
			return c.call.print(cmd, result, err)
		},
	}
	c.client.register(cmd.Flags())
	c.call.register(cmd.Flags())
	return cmd
}

func (c *callCommand) run(cmd *cobra.Command, name string, input []string) (result client.Result, err error) {
	workers, err := c.client.connect()
	if err != nil {
		return result, err
	}
	defer workers.conn.Close()
	req, err := c.call.request(cmd, name, input)
	if err != nil {
		return result, err
	}
	if c.call.timeout == 0 {
		// A worker that dies sends nothing, so the wait needs an end, but none sooner than the tool's own.
		c.call.timeout = time.Hour
		tools, _ := workers.list(cmd.Context(), 2*time.Second) // the call itself will say what is wrong
		if i := slices.IndexFunc(tools, func(t client.Tool) bool { return t.Name == name }); i >= 0 {
			c.call.timeout = time.Duration(tools[i].TimeoutMillis)*time.Millisecond + startAllowance
		}
	}
	err = workers.ask(cmd.Context(), func(ctx context.Context) (err error) {
		result, err = c.call.call(ctx, workers.Client, req)
		return err
	})
	return result, err
}
