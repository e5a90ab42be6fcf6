package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/worker/client"
)

const exampleJob = "job_5f0c9a1e7b3d4c28a6e1f09b7d2c4e63"

func newJobCommand() *cobra.Command {
	return commandGroup(&cobra.Command{
		Use:   "job",
		Short: "Run a call as a job, which outlasts this command, its worker and a server",
		Example: `  toolhost job submit wordcount '{"text":"a b"}'
  toolhost job fetch ` + exampleJob,
	}, newJobSubmitCommand(), newJobStatusCommand(), newJobWatchCommand(), newJobFetchCommand(), newJobCancelCommand())
}

// commandGroup makes a word that is none of the commands wrong usage, where cobra would print help and succeed.
func commandGroup(group *cobra.Command, commands ...*cobra.Command) *cobra.Command {
	group.Args, group.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	group.AddCommand(commands...)
	return group
}

// use connects, and makes requests that are safe to repeat, so the connection outlasts its server.
func (f *clientFlags) use(cmd *cobra.Command, requests func(context.Context, *client.Client) error) error {
	workers, err := f.connect(func(o *nats.Options) error {
		o.AllowReconnect, o.MaxReconnect, o.ReconnectWait, o.PingInterval = true, -1, 500*time.Millisecond, 10*time.Second
		return nil
	})
	if err != nil {
		return err
	}
	defer workers.conn.Close()
	return workers.ask(cmd.Context(), func(ctx context.Context) error { return requests(ctx, workers.Client) })
}

func newJobSubmitCommand() *cobra.Command {
	var fleet clientFlags
	var call fleetCallFlags
	cmd := &cobra.Command{
		Use:     "submit NAME [INPUT]",
		Short:   "Queue a job, and print its id once it is stored",
		Long:    "Queue a job, and print its id once it is stored.\n\n" + inputHelp,
		Example: `  toolhost job submit wordcount '{"text":"a b"}' --idempotency-key chapter-1`,
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			req, err := call.request(cmd, args[0], args[1:])
			if err != nil {
				return err
			}
			req.Timeout = call.timeout
			return fleet.use(cmd, func(ctx context.Context, c *client.Client) error {
				job, err := c.Submit(ctx, req)
				if err != nil {
					return err
				} else if call.json {
					return printJSON(cmd, job)
				}
				_, err = fmt.Fprintln(cmd.OutOrStdout(), printable(job.ID))
				return err
			})
		},
	}
	flags := cmd.Flags()
	fleet.register(flags)
	registerSome(flags, call.register, "min-tier", "file", "version", "idempotency-key", "file-refs", "max-size")
	flags.DurationVar(&call.timeout, "timeout", 0, "fail the job if it has not ended after `TIME`, its wait in the queue included")
	flags.BoolVar(&call.json, "json", false, "print the job's status, and not only its id")
	return cmd
}

// jobCommand is a command that does something with a job's id.
func jobCommand(name, short string, run func(context.Context, *cobra.Command, *client.Client, string) error) *cobra.Command {
	return argumentCommand(name+" ID", short, "job "+name+" "+exampleJob, run)
}

// argumentCommand is a command that takes one argument to a fleet.
func argumentCommand(use, short, example string, run func(context.Context, *cobra.Command, *client.Client, string) error) *cobra.Command {
	var fleet clientFlags
	cmd := &cobra.Command{
		Use: use, Short: short, Example: "  toolhost " + example, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return fleet.use(cmd, func(ctx context.Context, c *client.Client) error { return run(ctx, cmd, c, args[0]) })
		},
	}
	fleet.register(cmd.Flags())
	return cmd
}

func newJobStatusCommand() *cobra.Command {
	return jobCommand("status", "Print a job's state, its progress and the end of its log",
		func(ctx context.Context, cmd *cobra.Command, c *client.Client, id string) error {
			job, err := c.Job(ctx, id)
			if err != nil {
				return err
			}
			return printJSON(cmd, job)
		})
}

func newJobWatchCommand() *cobra.Command {
	return jobCommand("watch", "Show a job's progress and log until it ends, and exit 1 if it failed",
		func(ctx context.Context, cmd *cobra.Command, c *client.Client, id string) error {
			if err := checkJob(ctx, cmd, c, id); err != nil {
				return err
			}
			job, err := c.Watch(ctx, id, showEvents(cmd))
			if err != nil {
				return err
			}
			job.Log = nil // it has been shown
			if err := printJSON(cmd, job); err != nil || job.Error == nil {
				return err
			}
			return job.Error
		})
}

func newJobFetchCommand() *cobra.Command {
	var call callFlags
	cmd := jobCommand("fetch", "Wait for a job to end, and print its result as call does",
		func(ctx context.Context, cmd *cobra.Command, c *client.Client, id string) error {
			if call.timeout != 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, call.timeout)
				defer cancel()
			}
			var result client.Result
			err := checkJob(ctx, cmd, c, id)
			if err == nil && call.watch {
				_, err = c.Watch(ctx, id, showEvents(cmd))
			}
			if err == nil {
				result, err = c.Fetch(ctx, id)
			}
			call.files.fetch = func(ref string) ([]byte, error) { return c.Get(ctx, ref) }
			return call.print(cmd, result, err)
		})
	registerSome(cmd.Flags(), call.register, "json", "watch", "out", "overwrite")
	cmd.Flags().DurationVar(&call.timeout, "timeout", 0, "stop waiting after `TIME`; the job goes on")
	return cmd
}

func newJobCancelCommand() *cobra.Command {
	return jobCommand("cancel", "Stop a job unless it has ended, and print how it stands",
		func(ctx context.Context, cmd *cobra.Command, c *client.Client, id string) error {
			job, err := c.Cancel(ctx, id)
			if err != nil {
				return err
			}
			// It mostly stops within moments. If its worker is dead, the status says that it is being cancelled.
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			if ended, err := c.Watch(ctx, id, nil); err == nil {
				job = ended
			}
			job.Log = nil
			return printJSON(cmd, job)
		})
}

// checkJob fails at once if no worker answers, which a wait would sit out in silence.
func checkJob(ctx context.Context, cmd *cobra.Command, c *client.Client, id string) error {
	job, err := c.Job(ctx, id)
	if job.Waiting != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "the job is waiting for a worker that can serve it:", printable(job.Waiting))
	}
	return err
}
