package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/setup"
	"github.com/toolhost/toolhost/manifests"
)

func newSetupCommand(*globals) *cobra.Command {
	var options setup.Options
	cmd := &cobra.Command{
		Use:   "setup [DIR]",
		Short: "Install what the stronger tiers need",
		Long: `Install gVisor, containerd, the guest agent, the images base and python, and for microVMs
a guest kernel and QEMU (unless Firecracker is on PATH). It needs root,
takes a few minutes the first time, and skips what is already done. With DIR, it also fetches
the images of the tools there and prints their digests.

It installs into $` + install.EnvVar + `, or else /var/lib/toolhost/install.`,
		Example: `  sudo toolhost setup
  sudo toolhost setup tools --update`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for name, source := range options.Images {
				if name != imageref.Base && name != imageref.Python || source == "" {
					return usageError(fmt.Errorf("--image takes base=IMAGE or python=IMAGE, not %q", name+"="+source))
				}
			}
			if options.KernelModules != "" && (options.Kernel == "" || options.Kernel == setup.DefaultKernel) {
				return usageError(errors.New("--kernel-modules needs --kernel FILE"))
			}
			tools, err := commandTools(args)
			if err != nil {
				return usageError(err)
			}
			options.Logger = slog.New(progressHandler{cmd.ErrOrStderr()})
			if err := setup.Run(cmd.Context(), options); err != nil {
				return err
			}
			store := images.Store{Logger: options.Logger, Update: options.Update}
			for _, tool := range tools {
				img, err := store.ForTool(cmd.Context(), tool)
				if err != nil {
					return fmt.Errorf("tool %s: %w", tool.Name, err)
				}
				fmt.Fprintf(cmd.OutOrStdout(), "%s: image %q is %s\n", tool.Name, tool.Run.Image, img.Digest)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Installed in %s. `toolhost doctor` tries each tier.\n", options.Dir)
			return nil
		},
	}
	cmd.Flags().BoolVar(&options.Update, "update", false, "make base, python and the guest kernel from the newest packages, and look up DIR's tags again")
	cmd.Flags().StringToStringVar(&options.Images, "image", nil,
		"replace base or python with a path or a registry reference, as `NAME=IMAGE`; NAME=NAME undoes it")
	cmd.Flags().StringVar(&options.Kernel, "kernel", "", "boot microVMs from `FILE`, a vmlinux or a bzImage; \"default\" undoes it")
	cmd.Flags().StringVar(&options.KernelModules, "kernel-modules", "", "take that kernel's modules from `DIR` (default none: they are built in)")
	return cmd
}

// commandTools reads the tools in dirs that run in an image.
func commandTools(dirs []string) ([]*manifests.Tool, error) {
	var tools []*manifests.Tool
	for _, dir := range dirs {
		folders, err := manifests.Find(dir)
		if err != nil {
			return nil, err
		}
		for _, folder := range folders {
			if m, err := manifests.Read(folder); err == nil && m.Run.Command == nil {
				continue
			}
			tool, err := manifests.ReadTool(folder)
			if err != nil {
				return nil, err
			}
			tools = append(tools, tool)
		}
	}
	return tools, nil
}

// A progressHandler prints each record as a plain line, for a person who is waiting.
type progressHandler struct{ out io.Writer }

func (h progressHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}

func (h progressHandler) Handle(_ context.Context, record slog.Record) error {
	words := []string{record.Message}
	for attr := range record.Attrs {
		words = append(words, attr.String())
	}
	_, err := fmt.Fprintln(h.out, strings.Join(words, "  "))
	return err
}

func (h progressHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h progressHandler) WithGroup(string) slog.Handler      { return h }
