// Package setup installs what the stronger tiers need. Each step first looks
// for its result, so running it again is quick and finishes an interrupted run.
package setup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
)

// Options says what to install, and where.
type Options struct {
	Dir install.Dir
	// Update makes base, python and the guest kernel again, from the newest packages.
	Update bool
	// Images replaces a builtin image, by name, with a path or a registry reference.
	Images map[string]string
	// Kernel is a file to boot microVMs from in place of the distribution's kernel, or [DefaultKernel].
	// KernelModules is a folder with its modules, unless they are built in.
	Kernel, KernelModules string
	// Logger is told of progress.
	Logger *slog.Logger
}

type installer struct {
	Options
	store images.Store
	apt   apt
}

// Run installs gVisor, containerd, the guest agent, the builtin images, and what a microVM boots from.
func Run(ctx context.Context, options Options) error {
	if runtime.GOOS != "linux" {
		return errors.New("only Linux has the stronger tiers; the wasm tier needs no setup")
	}
	if os.Geteuid() != 0 {
		return errors.New("setup needs root, as sandboxes do (run `sudo toolhost setup`); the wasm tier needs no setup")
	}
	defer useCommonUmask()()
	in := &installer{
		Options: options,
		store:   images.Store{Dir: options.Dir, Logger: options.Logger, Update: options.Update},
		apt:     apt{log: options.Logger},
	}
	var unlock func()
	err := in.step("waiting for another setup", true, func() (err error) {
		unlock, err = in.Dir.Lock(ctx, "setup")
		return err
	})
	if err != nil {
		return err
	}
	defer unlock()

	// One side waits mostly for the compiler and the other for the network.
	// Neither stops for the other's failure: what it finishes is kept.
	var wg sync.WaitGroup
	var imagesErr error
	wg.Go(func() { imagesErr = errors.Join(in.images(ctx), in.microVM(ctx)) })
	programsErr := in.programs(ctx)
	if programsErr == nil {
		programsErr = in.agent(ctx)
	}
	wg.Wait()
	if programsErr == nil {
		programsErr = in.guestFiles(ctx)
	}
	if err := ctx.Err(); err != nil {
		return errors.New("setup was interrupted; run it again to carry on")
	}
	return errors.Join(programsErr, imagesErr)
}

func (in *installer) agent(ctx context.Context) error {
	return in.step("building the guest agent", true, func() error {
		path, err := in.Dir.Agent(ctx, in.Logger)
		if err == nil {
			in.Logger.Info("guest agent is ready", "path", path)
		}
		return err
	})
}

// step shows a sign of life while work runs. A quiet step says nothing unless it is slow.
func (in *installer) step(doing string, quiet bool, work func() error) error {
	if !quiet {
		in.Logger.Info(doing)
	}
	done := make(chan error)
	go func() { done <- work() }()
	start, ticker := time.Now(), time.NewTicker(15*time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			in.Logger.Info(fmt.Sprintf("still %s (%s)", doing, time.Since(start).Round(time.Second)))
		case err := <-done:
			return err
		}
	}
}
