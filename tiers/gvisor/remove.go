//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/internal/rundir"
)

// removeContainer deletes a container and its task, in whatever state they are.
// It calls the task service itself, as the client's Task would run runsc twice more to learn that state.
func removeContainer(ctx context.Context, client *containerd.Client, id string, running bool) error {
	service := client.TaskService()
	if running {
		waiting, cancel := context.WithTimeout(ctx, 10*time.Second)
		_, _ = service.Wait(waiting, &tasks.WaitRequest{ContainerID: id}) // the deletion says what is wrong
		cancel()
	}
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		_, err := service.Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: id})
		if err = errgrpc.ToNative(err); err == nil || errdefs.IsNotFound(err) {
			if err = client.ContainerService().Delete(ctx, id); err == nil || errdefs.IsNotFound(err) {
				return nil
			}
		}
		_, _ = service.Kill(ctx, &tasks.KillRequest{ContainerID: id, Signal: uint32(unix.SIGKILL), All: true})
		select {
		case <-ctx.Done():
			return fmt.Errorf("deleting the container %s: %w", id, err)
		case <-time.After(pause):
		}
	}
}

// removeContainers clears an instance's containers from the operator's containerd.
func removeContainers(ctx context.Context, address, instanceID string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*operationTimeout)
	defer cancel()
	client, err := dial(ctx, address, nil)
	if err != nil {
		return err
	}
	defer client.Close()
	containers, err := client.ContainerService().List(ctx, fmt.Sprintf("id~=%q", "^"+instanceID+"-"))
	if err != nil {
		return err
	}
	mounts, err := cgroup.FindMounts()
	if err != nil {
		return err
	}
	for _, c := range containers {
		// A parked sandbox is frozen, and answers nobody.
		group := findGroup(mounts, rundir.CgroupName(c.ID))
		group.Kill()
		err = errors.Join(err, removeContainer(ctx, client, c.ID, false), group.Remove())
	}
	return err
}

// findGroup returns the cgroup of this name, if any process is in it.
func findGroup(mounts cgroup.Mounts, name string) cgroup.Group {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if group, err := mounts.Of(pid); err == nil && group.Named(name) {
				return group
			}
		}
	}
	return nil
}

// shimSocket is the one file that a shim has outside its bundle.
func shimSocket(bundle string) string {
	address, _ := os.ReadFile(filepath.Join(bundle, "address"))
	return strings.TrimPrefix(string(address), "unix://")
}

func removeSocket(path string) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(path)
	}
}
