package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

const exampleRef = "obj_K7Q2M4XW3ZB5N6TJ2RVD7HCYLA"

func newFileCommand() *cobra.Command {
	get := refCommand("get", "Write a stored file to stdout", func(ctx context.Context, cmd *cobra.Command, c *client.Client, ref string) error {
		data, err := c.Get(ctx, ref)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(data)
		}
		return err
	})
	remove := refCommand("delete", "Delete a stored file before it expires", func(ctx context.Context, _ *cobra.Command, c *client.Client, ref string) error {
		return c.Delete(ctx, ref)
	})
	return commandGroup(&cobra.Command{
		Use:   "file",
		Short: "Keep files in a fleet's object store, to pass to tools by reference",
		Example: `  toolhost file put sales.csv
  toolhost call csv-stats '{"data":{"name":"sales.csv","ref":"` + exampleRef + `"}}'`,
	}, newFilePutCommand(), get, remove)
}

func refCommand(name, short string, run func(context.Context, *cobra.Command, *client.Client, string) error) *cobra.Command {
	return argumentCommand(name+" REF", short, "file "+name+" "+exampleRef, run)
}

func newFilePutCommand() *cobra.Command {
	var fleet clientFlags
	var name string
	var maxSize sizeFlag
	cmd := &cobra.Command{
		Use:     "put FILE",
		Short:   `Store a file, or - for stdin, and print the {"name", "ref"} that an input takes`,
		Example: "  toolhost file put sales.csv",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if name == "" && args[0] == "-" {
				return usageError(errors.New("stdin has no name; give it one with --name"))
			}
			name = cmp.Or(name, filepath.Base(args[0]))
			if err := jsonfile.CheckName(name); err != nil {
				return usageError(err)
			}
			data, err := readInterruptibly(cmd, args[0], min(int64(maxSize), 1<<60)+1)
			if err != nil {
				return err
			} else if len(data) > int(maxSize) {
				return tiers.Errorf(tiers.TooLarge, "%q is larger than %s; send a smaller file, or raise --max-size", args[0], units.Size(int64(maxSize)))
			}
			return fleet.use(cmd, func(ctx context.Context, c *client.Client) error {
				ref, err := c.Put(ctx, data)
				if err == nil {
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", jsonfile.AppendRef(nil, name, ref))
				}
				return err
			})
		},
	}
	fleet.register(cmd.Flags())
	cmd.Flags().StringVar(&name, "name", "", "call the file `NAME` (default its own)")
	registerMaxSize(cmd.Flags(), &maxSize)
	return cmd
}
