package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// Go runs the go command in dir with the given GOTOOLCHAIN, set to make static
// programs for this machine's sandboxes, and returns its standard output. They
// do not hold the source's path, so Go's build cache serves every installation.
// They have no debugging information, which saves time.
func Go(ctx context.Context, dir, toolchain string, args ...string) ([]byte, error) {
	program, err := exec.LookPath("go")
	if err != nil {
		// sudo leaves Go's usual folder off PATH.
		if program, err = exec.LookPath("/usr/local/go/bin/go"); err != nil {
			return nil, errors.New("building it takes Go 1.21 or later, and there is no go on PATH")
		}
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GOTOOLCHAIN="+toolchain, "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+runtime.GOARCH,
		"GOWORK=off", "GOFLAGS=-mod=readonly -buildvcs=false -trimpath -gcflags=all=-dwarf=false")
	return Output(cmd)
}

// Output runs a command made by [exec.CommandContext] and returns its standard
// output. An error quotes the end of what the command printed.
func Output(cmd *exec.Cmd) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	// An interrupt lets it stop its own children and remove its temporary files.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	if err := cmd.Run(); err != nil {
		lines := strings.Split(strings.TrimSpace(stdout.String()+stderr.String()), "\n")
		return nil, fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, strings.Join(lines[max(0, len(lines)-15):], "\n"))
	}
	return stdout.Bytes(), nil
}
