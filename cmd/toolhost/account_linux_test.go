package main

import (
	"os"
	"os/exec"
	"os/user"
	"strings"
	"syscall"
	"testing"

	"github.com/toolhost/toolhost/internal/natsserver/natstest"
)

// So runs the image of examples/deploy.
func TestUserWithNoAccountCanConnect(t *testing.T) {
	if _, err := user.LookupId("65531"); err == nil || os.Geteuid() != 0 {
		t.Skip("it takes root, and a user id that has no account")
	}
	path, err := exec.LookPath("toolhost")
	if err != nil {
		t.Fatal(err)
	}
	program, err := os.Open(path) // that user cannot reach its folder
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	cmd := exec.CommandContext(t.Context(), "/proc/self/fd/3", "list", "--nats", natstest.StartCore(t, nil).ClientURL())
	cmd.Args[0], cmd.Env, cmd.Dir, cmd.ExtraFiles = "toolhost", []string{}, "/", []*os.File{program}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65531, Gid: 65531}}
	if out, err := cmd.CombinedOutput(); !strings.Contains(string(out), "no worker is listening") {
		t.Errorf("got %s, %v", out, err)
	}
}
