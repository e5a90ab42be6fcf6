package main

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/privilege"
	"github.com/toolhost/toolhost/manifests"
)

// These ids belong to nobody, and need no entry anywhere.
const (
	someUser  = 61001
	someGroup = 61002
)

const readerManifest = `name: reader
run: {command: [cat, /mnt/reference/facts], output: text}
grants: {mounts: [reference]}
`

// openFolder returns a folder that every user can read, with a path short enough for sockets.
func openFolder(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "drv")
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func procStatus(pid int, key string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if match := regexp.MustCompile(`(?m)^` + key + `:(.*)$`).FindSubmatch(text); match != nil {
		return strings.Join(strings.Fields(string(match[1])), " ")
	}
	return ""
}

// driverOf returns the id of a worker's driver process.
func driverOf(t *testing.T, worker *process) int {
	t.Helper()
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if line, _ := os.ReadFile(dir + "/cmdline"); strings.Contains(string(line), "\x00driver\x00") && procStatus(pid, "PPid") == fmt.Sprint(worker.cmd.Process.Pid) {
			return pid
		}
	}
	t.Fatalf("there is no driver process\n%s", &worker.stderr)
	return 0
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("%s holds %v, %v", dir, left, err)
	}
}

func TestServeGivesUpRoot(t *testing.T) {
	installtest.Require(t)
	t.Parallel()
	url := natstest.Start(t, &server.Options{Authorization: "sesame"}).ClientURL()
	// All that the worker needs is in folders that only root can enter.
	private, tools, sandboxes := t.TempDir(), t.TempDir(), openFolder(t)
	if err := os.Rename(servedProbe(t), filepath.Join(tools, "probe")); err != nil {
		t.Fatal(err)
	}
	writeFile(t, tools, "reader/tool.yaml", readerManifest)
	approveForServe(t, tools)
	writeFile(t, private, "reference/facts", "mounted")
	canary := writeFile(t, private, "canary", "only root's")
	policy := writeFile(t, private, "policy.yaml", "mounts: {reference: reference}\n")
	context := writeFile(t, private, "context.json", `{"token": "sesame"}`)
	serve := startServe(t, tools, "--nats", url, "--context", context, "--policy", policy, "--sandbox-dir", sandboxes, "--pool-min", "0", "--pool-max", "0",
		"--verbose", "--audit", "off", "--http", "off")
	call := func(tool string) *process { return launch(t, nil, "call", tool, "--nats", url, "--token", "sesame") }
	call("probe").exits(0, `""`, nothing)
	call("reader").exits(0, "mounted", nothing)

	worker, driver := serve.cmd.Process.Pid, driverOf(t, serve)
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", worker))
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		for _, key := range []string{"Uid", "Gid", "Groups"} {
			if ids := procStatus(id, key); strings.Contains(" "+ids+" ", " 0 ") {
				t.Errorf("a thread of the worker has %s %s", key, ids)
			}
		}
		if held := procStatus(id, "CapPrm"); strings.Trim(held, "0") != "" {
			t.Errorf("a thread of the worker has the capabilities %s", held)
		}
	}
	if ids := procStatus(driver, "Uid"); ids != "0 0 0 0" || len(threads) == 0 {
		t.Errorf("the driver is %q, and the worker has %d threads", ids, len(threads))
	}
	seen := fmt.Sprintf("/proc/%d/root", worker)
	if _, err := os.Stat(seen + policy); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(seen + canary); !os.IsNotExist(err) {
		t.Errorf("a file that no flag names was lent too: %v", err)
	}
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", worker))
	if !strings.Contains(fmt.Sprint(links(open)), "/pagemap") {
		t.Error("the worker cannot scan its pages, so each Wasm call is slower")
	}

	// A supervisor that signals every process must not end the driver first, and a new policy reaches both.
	_ = syscall.Kill(driver, syscall.SIGTERM)
	if err := os.Rename(writeFile(t, private, "next.yaml", "mounts: {reference: reference}\nallowed_tiers: [gvisor]\ntools: {probe: {floor: microvm}}\n"), policy); err != nil {
		t.Fatal(err)
	}
	serve.awaitLog("tool cannot run here")
	call("probe").exits(1, nothing, "denied")
	call("reader").exits(0, "mounted", nothing)

	serve.signal(syscall.SIGKILL)
	serve.exits(-1, nothing, "gave up root") // the driver holds its stderr, so that has ended too
	wantEmpty(t, sandboxes)
}

func links(paths []string) (targets []string) {
	for _, path := range paths {
		target, _ := os.Readlink(path)
		targets = append(targets, target)
	}
	return targets
}

func TestServeEndsWithItsDriver(t *testing.T) {
	installtest.Require(t)
	t.Parallel()
	url, dir := natstest.Start(t, nil).ClientURL(), servedProbe(t)
	launch(t, nil, "serve", dir, "--nats", url, "--run-as", "no-such-user").exits(2, nothing, `--run-as: there is no user "no-such-user"`)
	serve := startServe(t, dir, "--nats", url, "--audit", "off", "--http", "off")
	long := send(t, natstest.Connect(t, url), `{"sleep_ms":500,"echo":"done"}`)
	_ = syscall.Kill(driverOf(t, serve), syscall.SIGKILL)
	wantReply(t, long, `"done"`)
	serve.exits(1, nothing, "the driver process ended")
}

func TestDriverServesOneGroup(t *testing.T) {
	installtest.Require(t)
	t.Parallel()
	dir, sandboxes := openFolder(t), openFolder(t)
	socket, home := filepath.Join(dir, "run", "driver.sock"), filepath.Join(dir, "home")
	writeFile(t, dir, "reference/facts", "mounted")
	writeFile(t, dir, "other/facts", "not for sandboxes")
	writeFile(t, dir, "reader/tool.yaml", readerManifest)
	writeFile(t, dir, "greedy/tool.yaml", "name: greedy\nrun: {command: [cat]}\nlimits: {memory: 1GiB}\n")
	policy := writeFile(t, dir, "policy.yaml", "mounts: {reference: reference}\nlimits: {memory: 128MiB}\n")
	own := writeFile(t, home, "policy.yaml", "mounts: {reference: ../other}\n")
	if err := os.Chown(home, someUser, someUser); err != nil {
		t.Fatal(err)
	}
	run := func(groups []uint32, want string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe") // which needs no path that the user can follow
		cmd.Args, cmd.Dir, cmd.Env = append([]string{"toolhost", "run"}, args...), dir, []string{"HOME=" + home, "TOOLHOST_DRIVER=" + socket}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: someUser, Gid: someUser, Groups: groups}}
		cmd.WaitDelay = time.Second
		if out, err := cmd.CombinedOutput(); !regexp.MustCompile(want).Match(out) {
			t.Errorf("run %s in the groups %v: %v, want %#q\n%s", args, groups, err, want, out)
		}
	}
	member := []uint32{someGroup}
	run(member, "nothing answers at .*toolhost driver", "reader")

	args := []string{"driver", "--socket", socket, "--group", fmt.Sprint(someGroup), "--policy", policy, "--sandbox-dir", sandboxes}
	driver := launch(t, nil, args...)
	driver.awaitLog("msg=listening")
	launch(t, nil, args...).exits(1, nothing, "another driver has")
	run(nil, "join the group", "reader")
	run(member, `^\{"text":"mounted"\}`, "reader", "--policy", own)
	run(member, "the driver refuses .*limits.memory", "greedy")
	driver.signal(syscall.SIGTERM)
	driver.exits(0, nothing, fmt.Sprint("uid=", someUser))
	wantEmpty(t, sandboxes)
}

func TestAWorkersOwnDriverKeepsTheCeilingsThatTheyStartedWith(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(file, []byte("floor: microvm\nceilings: {files: 1MiB}\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := privilege.Fixed(file, nil); err != nil {
		t.Skip(err)
	}
	for account, want := range map[*privilege.Account]int64{{UID: someUser, Groups: []int{someGroup}}: 0, nil: 1 << 20} {
		d := &driverCommand{policy: fileName(file), worker: lending{Account: account}, tiers: tierFlags{policy: &policy.Policy{}}}
		if p := d.followPolicy(slog.New(slog.DiscardHandler))(); p.Floor != manifests.MicroVM || p.Ceilings.Files != want {
			t.Errorf("for %v the floor is %s, and the ceiling on files %d", account, p.Floor, p.Ceilings.Files)
		}
	}
}
