//go:build linux

package standin

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A stand-in that is more lenient than Firecracker would prove nothing.
func TestRefusals(t *testing.T) {
	const (
		machine = `{"vcpu_count":1,"mem_size_mib":128,"smt":false}`
		limits  = `"rate_limiter":{"bandwidth":{"size":1,"refill_time":1},"ops":{"size":1,"refill_time":1}}`
		load    = `{"snapshot_path":"/shared","mem_file_path":"/shared"}`
	)
	root := t.TempDir()
	outside := filepath.Join(t.TempDir(), "outside")
	for file, mode := range map[string]os.FileMode{root + "/shared": 0o444, root + "/private": 0o400, outside: 0o444} {
		if err := os.WriteFile(file, nil, mode); err != nil || os.Chmod(file, mode) != nil {
			t.Fatal(err)
		}
	}
	drive := func(path, rest string) string {
		return `{"drive_id":"a","is_root_device":false,"is_read_only":true,"path_on_host":"` + path + `"` + rest + `}`
	}
	for _, c := range []struct {
		phase                phase
		request, body, fault string
	}{
		{untouched, "PUT /machine-config", machine, ""},
		{untouched, "PUT /drives/a", drive("/shared", ","+limits), ""},
		{untouched, "PUT /machine-config", `{"vcpu_count":1,"mem_size_mib":128,"smt":false,"ht_enabled":false}`, "ht_enabled"},
		{untouched, "PUT /machine-config", `{"vcpu_count":2,"mem_size_mib":128,"smt":true}`, "SMT off"},
		{untouched, "PUT /drives/a", drive("/shared", ""), "rate-limited"},
		{untouched, "PUT /drives/a", drive("/private", ","+limits), "Permission denied"},
		{untouched, "PUT /drives/a", drive(outside, ","+limits), "No such file"},
		{untouched, "PUT /network-interfaces/a", `{"iface_id":"a","host_dev_name":"tap0"}`, "not a request"},
		{configured, "PUT /snapshot/load", load, "out of order"},
		{running, "PUT /vsock", `{"guest_cid":3,"uds_path":"/v"}`, "out of order"},
		{running, "PUT /snapshot/create", load, "out of order"},
		{paused, "PUT /snapshot/create", `{"snapshot_path":"/s","mem_file_path":"/m","version":"1.0.0"}`, "version"},
	} {
		s, err := newServer(jail{root: root}, os.Getenv(SpecsVariable))
		if err != nil {
			t.Fatal(err)
		}
		s.phase = c.phase
		method, path, _ := strings.Cut(c.request, " ")
		answer := httptest.NewRecorder()
		s.ServeHTTP(answer, httptest.NewRequest(method, path, strings.NewReader(c.body)))
		if (answer.Code == http.StatusNoContent) != (c.fault == "") || !strings.Contains(answer.Body.String(), c.fault) {
			t.Errorf("%s %s: %d %s; want %q", c.request, c.body, answer.Code, answer.Body, c.fault)
		}
	}
}

func TestDescriptionsAreEnforced(t *testing.T) {
	specs, err := readSpecs(os.Getenv(SpecsVariable))
	if err != nil {
		t.Fatal(err)
	} else if len(specs) == 0 {
		t.Skip(SpecsVariable + " names no folder of Firecracker's API descriptions")
	}
	for _, s := range specs {
		for body, fits := range map[string]bool{
			`{"guest_cid":3,"uds_path":"v"}`: true, `{"guest_cid":3}`: false, `{"guest_cid":"3","uds_path":"v"}`: false, `{"guest_cid":3,"uds_path":"v","x":1}`: false,
		} {
			if err := s.check("PUT", "/vsock", []byte(body)); (err == nil) != fits {
				t.Errorf("%s: %s: %v", s.name, body, err)
			}
		}
		if s.check("PATCH", "/vsock", nil) == nil {
			t.Errorf("%s: an unknown request passed", s.name)
		}
	}
}

func TestJailerRefusals(t *testing.T) {
	good := "--id a-1 --exec-file /proc/self/exe --uid 5 --gid 5 --chroot-base-dir / "
	for args, works := range map[string]bool{
		"-- --api-sock /run/x": true, "-- --no-seccomp": false, "--daemonize": false, "--uid 0": false, "--id a_1": false, "--resource-limit cpu=1": false,
	} {
		if _, err := parseArgs(strings.Fields(good + args)); (err == nil) != works {
			t.Errorf("%s: %v", args, err)
		}
	}
}
