package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/metrics"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
)

// test/deploy/check tries these files on the programs that read them. This keeps them in step with ours.
const deployDir = "../../examples/deploy"

// findInDeploy returns the first group of each match in the files, of which there must be one.
func findInDeploy(t *testing.T, files, pattern string) (found []string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(deployDir, files))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			found = append(found, match[1])
		}
	}
	if len(found) == 0 {
		t.Fatalf("nothing in %s matches %#q", files, pattern)
	}
	return found
}

func TestDeploymentsUseRealFlags(t *testing.T) {
	lines := findInDeploy(t, "systemd/*.service", `ExecStart=\S+ (.*)`)
	lines = append(lines, "serve "+strings.Join(findInDeploy(t, "kubernetes/*/*.yaml", `(?m)^[^#]*?(?:- |value: )(--[^\s}]+)`), " "))
	for _, line := range lines {
		cmd, args, err := newRootCommand().Find(strings.Fields(line))
		if err == nil {
			err = cmd.ParseFlags(args)
		}
		if err != nil {
			t.Errorf("toolhost %s: %v", line, err)
		}
	}
	if _, err := policy.Read(filepath.Join(deployDir, "kubernetes/wasm/policy.yaml")); err != nil {
		t.Error(err)
	}
}

func TestAlertsUseRealMetrics(t *testing.T) {
	var collector metrics.Collector
	collector.Observe(host.Request{}, host.Result{Tier: manifests.Wasm}, nil)
	var exposed strings.Builder
	if err := collector.Write(&exposed, metrics.State{Audit: &audit.Stats{}}); err != nil {
		t.Fatal(err)
	}
	for _, name := range findInDeploy(t, "alerts.yaml", `(toolhost_\w+)`) {
		if !regexp.MustCompile(`\b` + name + `\b`).MatchString(exposed.String()) {
			t.Errorf("no metric is named %s", name)
		}
	}
}
