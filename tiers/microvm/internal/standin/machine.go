//go:build linux

package standin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/toolhost/toolhost/tiers/microvm/internal/qemu"
	"github.com/toolhost/toolhost/tiers/microvm/internal/snapshot"
	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
	"github.com/toolhost/toolhost/tiers/microvm/internal/wake"
)

// saved is the stand-in's own format for a snapshot's state.
type saved struct {
	Config  config
	Devices []byte
}

type snapshotFiles struct {
	State  string `json:"snapshot_path"`
	Memory string `json:"mem_file_path"`
}

func emulator() *qemu.Monitor {
	path, _ := exec.LookPath(qemu.Program) // running it will fail
	return &qemu.Monitor{Path: path, Emulate: true}
}

// guest has the two drives in order, as Root and Blank.
func (s *server) guest() (g vmm.Guest, err error) {
	c := &s.config
	if len(c.Drives) != 2 || c.Machine.CPUs == 0 || c.Vsock.CID == 0 {
		return g, errors.New("a guest needs a size, two drives and vsock")
	}
	g.Memory, g.CPUs = c.Machine.MiB<<20, c.Machine.CPUs
	g.Args = strings.Replace(c.Boot.Args, wake.StreamVariable+"="+wake.Vsock, wake.StreamVariable+"="+wake.Loopback, 1)
	if g.Root, err = s.jail.readable(c.Drives[0].Path); err == nil {
		g.Blank, err = s.jail.readable(c.Drives[1].Path)
	}
	return g, err
}

// follow ends this process with the guest, as Firecracker does.
func (s *server) follow() {
	<-s.cell.Ended()
	fmt.Println(s.cell.Console())
	os.Exit(0)
}

func (s *server) start(_ string, body []byte) error {
	var request struct {
		Action string `json:"action_type"`
	}
	if err := decode(body, &request); err != nil || request.Action != "InstanceStart" {
		return errors.Join(errors.New("only InstanceStart is allowed"), err)
	}
	guest, err := s.guest()
	if err == nil {
		guest.Kernel, err = s.jail.readable(s.config.Boot.Kernel)
	}
	if err != nil {
		return err
	}
	if image, _ := os.Open(guest.Kernel); image != nil {
		defer image.Close()
		if magic, _ := io.ReadAll(io.LimitReader(image, 4)); string(magic) != "\x7fELF" {
			return errors.New("Cannot load kernel due to invalid memory configuration or invalid kernel image") //nolint:staticcheck // Firecracker's words
		}
	}
	guest.Initramfs, _ = s.jail.readable(s.config.Boot.Initrd) // it was checked with the kernel
	if s.vm, err = emulator().Boot(context.Background(), s.cell, guest); err != nil {
		return fmt.Errorf("%w: %s", err, s.cell.Console())
	}
	s.phase = running
	go s.follow()
	return nil
}

func (s *server) save(_ string, body []byte) error {
	var request struct {
		snapshotFiles
		Kind string `json:"snapshot_type"`
	}
	switch err := decode(body, &request); {
	case err != nil:
		return err
	case s.open > 0:
		return errors.New("a vsock connection is open, so a clone could be deaf")
	case s.jail.maxFile != 0 && s.jail.maxFile < s.config.Machine.MiB<<20:
		return errors.New("File too large (os error 27)") //nolint:staticcheck // Firecracker's words
	}
	state, memory, err := s.vm.Save(context.Background())
	if err != nil {
		return err
	}
	devices, err := io.ReadAll(io.NewSectionReader(state, 0, 1<<30))
	if err != nil {
		return err
	}
	text, _ := json.Marshal(saved{s.config, devices}) // it has nothing that cannot be encoded
	to, err := os.OpenFile(filepath.Join(s.jail.root, filepath.Join("/", request.Memory)), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(snapshot.Copy(to, memory), to.Close(), os.WriteFile(filepath.Join(s.jail.root, filepath.Join("/", request.State)), text, 0o600))
}

func (s *server) load(_ string, body []byte) error {
	var request struct {
		snapshotFiles
		Resume bool `json:"resume_vm"`
	}
	if err := decode(body, &request); err != nil {
		return err
	}
	state, noState := s.jail.readable(request.State)
	memory, noMemory := s.jail.readable(request.Memory)
	if err := errors.Join(noState, noMemory); err != nil {
		return err
	}
	var contents saved
	text, _ := os.ReadFile(state)
	if err := json.Unmarshal(text, &contents); err != nil {
		return fmt.Errorf("the snapshot is damaged: %w", err)
	}
	// The drives must be where they were.
	s.config = contents.Config
	_, err := s.guest()
	devices := filepath.Join(s.jail.root, "run", "devices")
	if err := errors.Join(err, os.WriteFile(devices, contents.Devices, 0o600)); err != nil {
		return err
	}
	if s.loaded, err = emulator().Open(devices, memory, ""); err != nil {
		return err
	}
	if s.phase = paused; request.Resume {
		s.phase = running
	}
	return s.listenVsock()
}

func (s *server) listenVsock() error {
	listener, err := s.jail.listen(s.config.Vsock.Path)
	if err == nil {
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go s.connect(conn.(*net.UnixConn))
			}
		}()
	}
	return err
}

// connect does the handshake. As with Firecracker, a guest that is not listening shows as the end of the connection.
func (s *server) connect(host *net.UnixConn) {
	defer host.Close()
	if line, _ := wake.ReadLine(host); line != fmt.Sprint("CONNECT ", wake.Port) {
		return
	}
	if has(Deaf) && s.loaded != nil {
		_, _ = io.Copy(io.Discard, host)
		return
	}
	guest := s.accept()
	if guest == nil {
		return
	}
	_, _ = io.WriteString(host, "OK 1073741824\n")
	go func() {
		if s.loaded != nil {
			_, _ = io.Copy(host, guest)
			return
		}
		// A guest that was booted closes after its one answer. Its relay cannot pass that on.
		answer, _ := wake.ReadLine(guest)
		_, _ = io.WriteString(host, answer+"\n")
		_ = host.CloseWrite()
	}()
	_, _ = io.Copy(guest, host)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
}

// accept turns the first attempt away, so that the host must try again.
func (s *server) accept() io.ReadWriter {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attempts++; s.attempts == 1 || s.phase != running {
		return nil
	}
	if s.vm == nil {
		guest, err := s.guest()
		if err == nil {
			s.vm, err = s.loaded.Restore(context.Background(), s.cell, guest, guest.Blank)
		}
		if err != nil {
			exit(fmt.Errorf("%w: %s", err, s.cell.Console()))
		}
		go s.follow()
	}
	s.open++
	stream, _ := s.vm.Dial(context.Background()) // QEMU's is always there
	return stream
}
