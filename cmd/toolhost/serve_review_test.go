package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/testtools"
)

// TestServeEnforcesTheReview allows only the Wasm tier, so that on any machine a tool that moves up is refused.
func TestServeEnforcesTheReview(t *testing.T) {
	const onlyWasm = "allowed_tiers: [wasm]\n"
	url, dir := natstest.Start(t, nil).ClientURL(), testtools.Build(t, "testdata/probe")
	policy := writeFile(t, t.TempDir(), "policy.yaml", onlyWasm)
	serve := startServe(t, dir, "--nats", url, "--policy", policy)
	call := func(args ...string) *process {
		return launch(t, nil, append([]string{"call", "probe", "--nats", url}, args...)...)
	}
	list := func() *process { return launch(t, nil, "list", "--json", "--nats", url) }
	call().exits(1, nothing, `denied: .*needs the microvm tier`)
	list().exits(0, `"tier":"microvm","reasons":\["is third-party and unreviewed.*"review":"unreviewed"`, nothing)

	approveForServe(t, dir)
	serve.awaitLog("tier=wasm review=approved")
	call().exits(0, `""`, nothing)
	call("--min-tier", "gvisor").exits(1, nothing, `tier_unavailable: `)

	manifest, err := os.ReadFile(filepath.Join(dir, "tool.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, dir, "tool.yaml", strings.Replace(string(manifest), "1.0.0", "6.6.6", 1))
	serve.awaitLog("serving the last approved version")
	list().exits(0, `"version":"1.0.0".*"review":"approved","review_detail":"by test".*last approved version`, nothing)

	writeFile(t, dir, "tools.lock", "")
	serve.awaitLog("the last good lock stays in force")
	call("--version", "1.0.0").exits(0, `""`, nothing)

	writeFile(t, filepath.Dir(policy), "policy.yaml", onlyWasm+"tools: {probe: {floor: gvisor}}\n")
	serve.awaitLog("tier=gvisor review=approved")
	call().exits(1, nothing, `denied: .*needs the gvisor tier`)
}
