//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
)

// A bareLoop runs a command as containerd's own examples would: create, start, wait, delete.
// It has no agent, no limits and no seccomp profile, and its files are already on disk.
type bareLoop struct {
	job      job
	dir      string
	instance string // the folder of a tier that serves only to start containerd, as it does for toolhost
	tier     tiers.Tier
	client   *containerd.Client
	image    images.Image
	serial   atomic.Int64
}

func newBareLoop(ctx context.Context, j job) (_ *bareLoop, err error) {
	l := &bareLoop{job: j}
	if l.image, err = (images.Store{}).ForTool(ctx, j.tool); err != nil {
		return nil, err
	}
	if l.dir, err = os.MkdirTemp("/var/tmp", "bench"); err != nil {
		return nil, err
	}
	if l.tier, err = gvisor.New(ctx, gvisor.Config{RunDir: l.dir}); err != nil {
		return nil, errors.Join(err, os.Remove(l.dir))
	}
	entries, _ := os.ReadDir(l.dir)
	l.instance = filepath.Join(l.dir, entries[0].Name())
	err = os.Mkdir(filepath.Join(l.instance, "in"), 0o755)
	for _, file := range j.call.Files {
		err = errors.Join(err, os.WriteFile(filepath.Join(l.instance, "in", file.Name), file.Data, 0o644))
	}
	if err == nil {
		l.client, err = containerd.New(filepath.Join(l.instance, "containerd.sock"), containerd.WithDefaultNamespace("toolhost"))
	}
	if err != nil {
		return nil, errors.Join(err, l.tier.Close(), os.Remove(l.dir))
	}
	return l, nil
}

func (l *bareLoop) close() { _, _, _ = l.client.Close(), l.tier.Close(), os.Remove(l.dir) }

func (l *bareLoop) run(ctx context.Context) (_ []byte, err error) {
	id := fmt.Sprint(filepath.Base(l.instance), "-", l.serial.Add(1))
	folder, err := filepath.Abs(filepath.Dir(l.job.tool.Path))
	if err != nil {
		return nil, err
	}
	spec := &specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: l.image.Root, Readonly: true},
		Process: &specs.Process{Args: l.job.tool.Run.Command, Env: l.image.Env, Cwd: "/tool"},
		Mounts: []specs.Mount{
			{Type: "bind", Source: folder, Destination: "/tool", Options: []string{"rbind", "ro"}},
			{Type: "bind", Source: filepath.Join(l.instance, "in"), Destination: "/in", Options: []string{"rbind", "ro"}},
		},
		Annotations: map[string]string{"io.kubernetes.cri.container-type": "sandbox"},
		Linux: &specs.Linux{
			CgroupsPath: "toolhost-" + id,
			Namespaces:  []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.NetworkNamespace}},
		},
	}
	options := &runtimeoptions.Options{TypeUrl: "io.containerd.runsc.v1.options", ConfigPath: filepath.Join(l.instance, "runsc.toml")}
	container, err := l.client.NewContainer(ctx, id, containerd.WithSpec(spec), containerd.WithRuntime("io.containerd.runsc.v1", options))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, container.Delete(ctx)) }()
	var output, log bytes.Buffer
	task, err := container.NewTask(ctx, cio.NewCreator(cio.WithStreams(bytes.NewReader(l.job.call.Input), &output, &log), cio.WithFIFODir(l.instance)))
	if err != nil {
		return nil, err
	}
	exited, err := task.Wait(ctx)
	if err == nil {
		err = errors.Join(task.Start(ctx), task.CloseIO(ctx, containerd.WithStdinCloser))
	}
	if err == nil {
		status := <-exited
		if task.IO().Wait(); status.ExitCode() != 0 {
			err = fmt.Errorf("exit status %d: %s", status.ExitCode(), &log)
		}
	}
	_, deleteErr := task.Delete(ctx)
	return output.Bytes(), errors.Join(err, deleteErr)
}
