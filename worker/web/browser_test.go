package web_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
)

func findChromium(t *testing.T) string {
	t.Helper()
	why := "Chromium is not on PATH; run test/deps, or name the program in CHROMIUM"
	if _, err := os.Stat("../../node_modules/playwright-core"); err != nil {
		why = "playwright-core is missing; run test/deps"
	} else {
		for _, name := range []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
			if path, err := exec.LookPath(name); err == nil {
				return path
			}
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatal(why)
	}
	t.Skip(why)
	return ""
}

func TestPageInChromium(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a browser")
	}
	chromium, f := findChromium(t), newFleet(t)
	f.call(0, host.Request{Tool: "plain", Caller: "alice"})
	f.call(1, host.Request{Tool: hostile, Caller: hostile})

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "node", "testdata/browse.js", chromium, f.url+"/", token("operator"), hostile)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		f.call(0, host.Request{Tool: "plain", Caller: "alice", MinTier: manifests.GVisor})
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
}
