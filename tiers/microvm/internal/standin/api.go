//go:build linux

package standin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"sync"

	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
)

type phase int

const (
	untouched phase = iota
	configured
	running
	paused
)

// A config is what a snapshot holds of the requests before a boot. Only the fields that we may send are here.
type config struct {
	Machine struct {
		CPUs int   `json:"vcpu_count"`
		MiB  int64 `json:"mem_size_mib"`
		SMT  *bool `json:"smt"`
	}
	Boot struct {
		Kernel string `json:"kernel_image_path"`
		Initrd string `json:"initrd_path"`
		Args   string `json:"boot_args"`
	}
	Drives []drive
	Vsock  struct {
		CID  int    `json:"guest_cid"`
		Path string `json:"uds_path"`
	}
}

type drive struct {
	ID       string `json:"drive_id"`
	Path     string `json:"path_on_host"`
	Root     bool   `json:"is_root_device"`
	ReadOnly bool   `json:"is_read_only"`
	Limiter  struct {
		Bandwidth, Ops struct {
			Size   int64 `json:"size"`
			Refill int64 `json:"refill_time"`
		}
	} `json:"rate_limiter"`
}

// A server is the API of one Firecracker.
type server struct {
	jail  jail
	specs []spec
	cell  *vmm.Cell

	mu     sync.Mutex
	phase  phase
	config config
	vm     vmm.VM
	// loaded is restored on the first connection, since QEMU cannot change a disk afterwards.
	loaded vmm.Snapshot
	// attempts counts connections to vsock, and open those that the host has yet to close.
	attempts, open int
}

func newServer(j jail, specsDir string) (*server, error) {
	specs, err := readSpecs(specsDir)
	return &server{jail: j, specs: specs}, err
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body, err := io.ReadAll(r.Body)
	for _, spec := range s.specs {
		err = errors.Join(err, spec.check(r.Method, r.URL.Path, body))
	}
	if err == nil {
		err = s.serve(r.Method, r.URL.Path, body)
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusBadRequest)
	_ = json.NewEncoder(w).Encode(map[string]string{"fault_message": err.Error()})
}

func decode(body []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

func (s *server) serve(method, resource string, body []byte) error {
	id, request := "", method+" "+resource
	if path.Dir(resource) == "/drives" {
		id, request = path.Base(resource), method+" /drives"
	}
	type route struct {
		from, to phase
		do       func(id string, body []byte) error
	}
	r, found := map[string]route{
		"PUT /machine-config":  {untouched, configured, s.putMachine},
		"PUT /boot-source":     {untouched, configured, s.putBoot},
		"PUT /drives":          {untouched, configured, s.putDrive},
		"PUT /vsock":           {untouched, configured, s.putVsock},
		"PUT /actions":         {configured, configured, s.start},
		"PUT /snapshot/load":   {untouched, untouched, s.load},
		"PATCH /drives":        {running, paused, s.patchDrive},
		"PATCH /vm":            {running, running, s.pause},
		"PUT /snapshot/create": {paused, paused, s.save},
	}[request]
	switch {
	case !found:
		return fmt.Errorf("%s is not a request that toolhost may make", request)
	case s.phase < r.from || s.phase > r.to:
		return fmt.Errorf("%s is out of order: the microVM is %s", request, [...]string{"not configured", "not started", "running", "paused"}[s.phase])
	}
	err := r.do(id, body)
	if err == nil {
		s.phase = max(s.phase, configured)
	}
	return err
}

func (s *server) putMachine(_ string, body []byte) error {
	m := &s.config.Machine
	if err := decode(body, m); err != nil {
		return err
	}
	if m.SMT == nil || *m.SMT || m.MiB < 1 || m.CPUs < 1 || m.CPUs > 32 || m.CPUs > 1 && m.CPUs%2 == 1 {
		return errors.New("the machine needs SMT off, some memory, and one processor or an even number")
	}
	return nil
}

func (s *server) putBoot(_ string, body []byte) error {
	if err := decode(body, &s.config.Boot); err != nil {
		return err
	}
	_, noKernel := s.jail.readable(s.config.Boot.Kernel)
	_, noInitrd := s.jail.readable(s.config.Boot.Initrd)
	return errors.Join(noKernel, noInitrd)
}

func (s *server) putDrive(id string, body []byte) error {
	var d drive
	if err := decode(body, &d); err != nil {
		return err
	}
	if d.ID != id || d.Root || !d.ReadOnly || min(d.Limiter.Bandwidth.Size, d.Limiter.Bandwidth.Refill, d.Limiter.Ops.Size, d.Limiter.Ops.Refill) < 1 {
		return errors.New("a drive must have its path's id, be read-only and rate-limited, and not be the root")
	}
	_, err := s.jail.readable(d.Path)
	if err == nil {
		s.config.Drives = append(s.config.Drives, d)
	}
	return err
}

func (s *server) patchDrive(id string, body []byte) error {
	var patch struct {
		ID   string `json:"drive_id"`
		Path string `json:"path_on_host"`
	}
	if err := decode(body, &patch); err != nil {
		return err
	}
	i := slices.IndexFunc(s.config.Drives, func(d drive) bool { return d.ID == id })
	if i < 0 || patch.ID != id || s.attempts > 0 {
		return errors.New("there is no such drive, or the guest may have read it")
	}
	s.config.Drives[i].Path = patch.Path
	_, err := s.jail.readable(patch.Path)
	return err
}

func (s *server) putVsock(_ string, body []byte) error {
	if err := decode(body, &s.config.Vsock); err != nil {
		return err
	}
	if s.config.Vsock.CID < 3 {
		return errors.New("guest_cid must be 3 or more")
	}
	return s.listenVsock()
}

func (s *server) pause(_ string, body []byte) error {
	var request struct {
		State string `json:"state"`
	}
	if err := decode(body, &request); err != nil || request.State != "Paused" {
		return errors.Join(errors.New("only Paused is allowed, as a resume can leave vsock dead"), err)
	}
	s.phase = paused
	return nil
}
