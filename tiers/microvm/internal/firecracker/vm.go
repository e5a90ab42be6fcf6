//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	openapi "github.com/go-openapi/runtime/client"

	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

const (
	foldersDrive = "folders"
	// guestCID can be the same in every guest, as each has its own socket on the host.
	guestCID = 3
	// handshakeTimeout gives up on one attempt to connect. Before 1.15 one could hang after a restore.
	handshakeTimeout = 2 * time.Second
	// smallFile leaves room for the jailer's record of the pid.
	smallFile = 1 << 20
)

// A vm is one Firecracker that takes requests.
type vm struct {
	jail
	api    ops.ClientIface
	stream net.Conn
}

func newVM(j jail) *vm {
	transport := openapi.New(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes)
	transport.Debug = false // whatever the environment says
	transport.Transport = &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return j.dial(ctx, apiSocket) },
		DisableKeepAlives: true, // a parked VM has no goroutine
	}
	return &vm{jail: j, api: client.New(transport, nil).Operations}
}

// refusal gives Firecracker's own words, which the SDK's errors hold only as a pointer.
func refusal[T any](_ T, err error) error {
	if refused, ok := errors.AsType[interface {
		error
		GetPayload() *models.Error
	}](err); ok && refused.GetPayload() != nil {
		return fmt.Errorf("a request to Firecracker failed: %.400s", refused.GetPayload().FaultMessage)
	}
	return err
}

func rateLimiter() *models.RateLimiter {
	const second = int64(1000)
	return &models.RateLimiter{
		Bandwidth: &models.TokenBucket{Size: new(int64(vmm.DiskBytes)), RefillTime: new(second)},
		Ops:       &models.TokenBucket{Size: new(int64(vmm.DiskRequests)), RefillTime: new(second)},
	}
}

// Boot implements [vmm.Monitor].
func (m *Monitor) Boot(ctx context.Context, cell *vmm.Cell, guest vmm.Guest) (vmm.VM, error) {
	if _, err := m.checkVersion(ctx); err != nil { // it may have been replaced
		return nil, err
	}
	v, err := m.start(ctx, cell, map[string]string{
		kernelFile: guest.Kernel, initramfsFile: guest.Initramfs, rootFile: guest.Root, blankFile: guest.Blank,
	}, guest.Memory+smallFile)
	if err != nil {
		return nil, err
	}
	size := &models.MachineConfiguration{VcpuCount: new(int64(guest.CPUs)), MemSizeMib: new(guest.Memory >> 20), Smt: new(false)}
	if err := refusal(v.api.PutMachineConfiguration(ops.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(size))); err != nil {
		return nil, err
	}
	// Firecracker exits when its guest resets through the keyboard's controller.
	source := &models.BootSource{KernelImagePath: new(kernelFile), InitrdPath: initramfsFile, BootArgs: guest.Args + " reboot=k"}
	if err := refusal(v.api.PutGuestBootSource(ops.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(source))); err != nil {
		return nil, err
	}
	for _, disk := range [][2]string{{"image", rootFile}, {foldersDrive, blankFile}} {
		// Neither is the root device, which a guest with an initramfs must not have.
		drive := &models.Drive{DriveID: &disk[0], PathOnHost: &disk[1], IsReadOnly: new(true), IsRootDevice: new(false), RateLimiter: rateLimiter()}
		if err := refusal(v.api.PutGuestDriveByID(ops.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(disk[0]).WithBody(drive))); err != nil {
			return nil, err
		}
	}
	vsock := &models.Vsock{GuestCid: new(int64(guestCID)), UdsPath: new(vsockSocket)}
	if err := refusal(v.api.PutGuestVsock(ops.NewPutGuestVsockParamsWithContext(ctx).WithBody(vsock))); err != nil {
		return nil, err
	}
	start := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
	return v, refusal(v.api.CreateSyncAction(ops.NewCreateSyncActionParamsWithContext(ctx).WithInfo(start)))
}

// Dial does the handshake itself. The SDK's waits before its first attempt, and loses what follows the answer.
func (v *vm) Dial(ctx context.Context) (io.ReadWriter, error) {
	err := v.cell.Await(func() (bool, error) {
		conn, err := v.dial(ctx, vsockSocket)
		if err != nil {
			return false, nil //nolint:nilerr // the socket is yet to come, or Firecracker has ended
		}
		if handshake(conn, handshakeTimeout) != nil {
			return false, conn.Close()
		}
		v.stream = conn
		v.cell.Own(conn)
		return true, nil
	})
	return v.stream, err
}

// handshake fails if the guest is not yet listening.
func handshake(conn net.Conn, timeout time.Duration) error {
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", wake.Port); err != nil {
		return err
	}
	answer, err := wake.ReadLine(conn)
	if err == nil && !strings.HasPrefix(answer, "OK ") {
		err = fmt.Errorf("the answer to CONNECT is %q", answer)
	}
	return errors.Join(err, conn.SetDeadline(time.Time{}))
}

// Save waits for the guest to close its connection, since a snapshot with vsock traffic in flight can restore deaf.
func (v *vm) Save(ctx context.Context) (state, memory *os.File, err error) {
	_, _ = v.stream.Read(make([]byte, 1)) // a reset is as good as an end
	v.stream.Close()
	time.Sleep(50 * time.Millisecond) // for the packet that answers the guest's close
	if err := refusal(v.api.PatchVM(ops.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: new(models.VMStatePaused)}))); err != nil {
		return nil, nil, err
	}
	files := &models.SnapshotCreateParams{SnapshotType: models.SnapshotCreateParamsSnapshotTypeFull, SnapshotPath: new(stateFile), MemFilePath: new(memoryFile)}
	if err := refusal(v.api.CreateSnapshot(ops.NewCreateSnapshotParamsWithContext(ctx).WithBody(files))); err != nil {
		return nil, nil, err
	}
	if state, err = v.open(stateFile); err == nil {
		memory, err = v.open(memoryFile)
	}
	return state, memory, err
}

// A linked is a snapshot whose files are in a folder of its own.
type linked struct {
	monitor *Monitor
	dir     string
}

// Open implements [vmm.Monitor].
func (m *Monitor) Open(state, memory, folder string) (vmm.Snapshot, error) {
	for source, target := range map[string]string{state: folder + stateFile, memory: folder + memoryFile} {
		if os.Link(source, target) != nil {
			if err := copyFile(source, target); err != nil {
				return nil, err
			}
		}
	}
	return linked{m, folder}, nil
}

// Restore sends nothing before the load, and nothing after it that configures a boot.
func (s linked) Restore(ctx context.Context, cell *vmm.Cell, guest vmm.Guest, folders string) (vmm.VM, error) {
	v, err := s.monitor.start(ctx, cell, map[string]string{
		stateFile: s.dir + stateFile, memoryFile: s.dir + memoryFile, rootFile: guest.Root, blankFile: guest.Blank, foldersFile: folders,
	}, smallFile)
	if err != nil {
		return nil, err
	}
	files := &models.SnapshotLoadParams{SnapshotPath: new(stateFile), MemFilePath: new(memoryFile), ResumeVM: true}
	if err := refusal(v.api.LoadSnapshot(ops.NewLoadSnapshotParamsWithContext(ctx).WithBody(files))); err != nil {
		return nil, err
	}
	// The guest leaves this disk alone until it is woken.
	drive := &models.PartialDrive{DriveID: new(foldersDrive), PathOnHost: foldersFile}
	return v, refusal(v.api.PatchGuestDriveByID(ops.NewPatchGuestDriveByIDParamsWithContext(ctx).WithDriveID(foldersDrive).WithBody(drive)))
}

func (linked) Close() error { return nil }
