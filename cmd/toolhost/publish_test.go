package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/testtools"
)

// Dev is the server, and one of the two workers.
func TestPublishToDev(t *testing.T) {
	own := t.TempDir()
	faketier.WriteTool(t, own, "mine", "name: mine")
	dev := launch(t, nil, "dev", own, "--listen", "127.0.0.1:0", "--http", "off")
	dev.await("it printed its URL", func() bool { return strings.HasSuffix(dev.stdout.String(), "\n") })
	url := "NATS_URL=" + strings.TrimSpace(dev.stdout.String())
	run := func(args ...string) *process { return launch(t, nil, append([]string{url}, args...)...) }
	serve := run("serve")
	serve.awaitLog("whoever may publish may approve")
	serve.awaitLog("msg=serving")

	dir := testtools.Build(t, "testdata/probe")
	run("publish", dir).exits(1, nothing, "probe is not approved(?s).*--unapproved")
	approveForServe(t, dir)
	run("publish", dir).exits(0, "^probe 1.0.0 is now current\n$", "followed")
	run("call", "probe", `{"echo":"hi"}`, "--caller", "alice").exits(0, `"hi"`, nothing)

	manifest, err := os.ReadFile(filepath.Join(dir, "tool.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, dir, "tool.yaml", strings.Replace(string(manifest), "1.0.0", "1.1.0", 1))
	approveForServe(t, dir)
	run("publish", dir).exits(0, "1.1.0 is now current, in place of 1.0.0", "followed")
	run("revoke", "--published", "probe@1.1.0").exits(0, "is revoked; it is current", "followed")
	run("rollback", "probe").exits(0, "1.0.0 is now current", "followed")
	run("call", "probe", "--version", "1.0.0").exits(0, `""`, nothing)
	run("disable", "probe", "--wait", "0").exits(0, "is disabled", nothing)
	run("versions", "probe").exits(0, `1\.0\.0 +current, disabled .* test\nprobe +1\.1\.0 +revoked`, nothing)
	run("enable", "prob").exits(1, nothing, `did you mean "probe"`)
	run("serve", "").exits(2, nothing, "DIR is empty")
	run("serve", "--lock", "tools.lock").exits(2, nothing, "--lock needs DIR")

	for _, p := range []*process{serve, dev} {
		p.signal(syscall.SIGTERM)
		p.exits(0, "", "")
	}
}
