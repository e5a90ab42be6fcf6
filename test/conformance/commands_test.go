package conformance

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

func TestCommandBytesAreExact(t *testing.T) {
	each(t, commands, func(t *testing.T, tr *tier) {
		r := tr.load(t, shell("exec cat"))
		// The calls are their own load on the CPU.
		var calls sync.WaitGroup
		for _, input := range []string{"", "{}", notText + pattern(900<<10)} {
			calls.Go(func() {
				for range rounds(2, 100) {
					if result, err := r.Run(t.Context(), tiers.Call{Input: []byte(input)}); err != nil || string(result.Output) != input {
						t.Errorf("%d bytes in: %d out, %v", len(input), len(result.Output), err)
					}
				}
			})
		}
		calls.Wait()
	})
}

func TestCommandEnds(t *testing.T) {
	var numbers strings.Builder
	for i := range 100_000 {
		fmt.Fprintln(&numbers, i+1)
	}
	each(t, commands, func(t *testing.T, tr *tier) {
		r := tr.load(t, anyShell())
		if log := r.want(`echo hi; printf '\377\376\000A' >&2`, "hi\n").Log; string(log) != notText {
			t.Errorf("the log is %q", log)
		}
		for range rounds(1, 50) {
			r.want("exec seq 1 100000", numbers.String())
		}
		promptly(t, func() { r.want("sleep 300 & echo hi", "hi\n") })
		r.wantError("echo why >&2; echo partial; exit 3", tiers.ToolError, "status 3: why")
		r.wantError("exit 128", tiers.ToolError, "status 128")
		r.wantError("exit 137", tiers.ToolError, "status 137")
		r.wantError("kill -SEGV $$", tiers.Crashed, "SIGSEGV")
		log := r.want("echo first >&2; seq 1 300000 >&2; echo last >&2", "").Log
		if text := string(log); len(log) > tiers.DefaultLogLimit+100 || !strings.HasPrefix(text, "first") || !strings.HasSuffix(text, "last\n") {
			t.Errorf("a long log became %d bytes, %.20q to %q", len(log), log, log[max(0, len(log)-20):])
		}
	})
}

func TestCommandNeedNotReadItsInput(t *testing.T) {
	each(t, commands, func(t *testing.T, tr *tier) { tr.load(t, shell("echo hi")).want(pattern(4<<20), "hi\n") })
}

func TestCommandStopsAtItsDeadline(t *testing.T) {
	each(t, commands, func(t *testing.T, tr *tier) {
		r := tr.load(t, anyShell(func(tool *manifests.Tool) { tool.Limits.Timeout = 2 * time.Second }))
		promptly(t, func() {
			if log := r.wantError("trap '' TERM; echo waiting >&2; sleep 300", tiers.Timeout, "limits.timeout is 2s").Log; string(log) != "waiting\n" {
				t.Errorf("the log is %q", log)
			}
		})
		checkCallerStops(t, tr.load(t, anyShell()), "while :; do :; done")
	})
}

func TestCommandLimits(t *testing.T) {
	each(t, commands, func(t *testing.T, tr *tier) {
		r := tr.load(t, anyPython(func(tool *manifests.Tool) { tool.Limits.Processes, tool.Limits.Output = 8, 1<<20 }))
		const threads = "import threading, time\nfor _ in range(%d): threading.Thread(target=time.sleep, args=(%d,), daemon=True).start()\n"
		r.want("x = b'x' * (48 << 20)\n"+fmt.Sprintf(threads, 7, 300)+"time.sleep(0.3); print('.' * ((1 << 20) - 1))", strings.Repeat(".", 1<<20-1)+"\n")
		promptly(t, func() { r.wantError("x = b'x' * (512 << 20)", tiers.MemoryLimit, "64 MiB") })
		promptly(t, func() {
			r.wantError("import time; x = b'x' * (90 << 20); time.sleep(300)", tiers.MemoryLimit, "64 MiB")
		})
		promptly(t, func() { r.wantError("while True: print('.' * 4096)", tiers.OutputLimit, "1 MiB") })
		promptly(t, func() { r.wantError(fmt.Sprintf(threads, 8, 300)+"time.sleep(300)", tiers.ProcessLimit, "8 processes") })
		promptly(t, func() { r.wantError(fmt.Sprintf(threads, 1000, 300), tiers.ProcessLimit, "8 processes") })
		promptly(t, func() { r.wantError("import os\nwhile True: os.fork()", tiers.ProcessLimit, "8 processes") })
		r.want("print(1)", "1\n")
	})
}

func TestSmallestLimitsStillRunACommand(t *testing.T) {
	each(t, commands, func(t *testing.T, tr *tier) {
		tr.load(t, shell("echo hi", scratch, func(tool *manifests.Tool) {
			limits := &tool.Limits
			limits.Memory, limits.Processes, limits.Scratch, limits.Output, limits.CPU = 64<<10, 1, 4<<10, 3, 0.01
		})).want("", "hi\n")
	})
}

func TestCommandRunsItsFolder(t *testing.T) {
	each(t, commands, func(t *testing.T, tr *tier) {
		program := func(text string) *manifests.Tool {
			tool := newTool(manifests.Run{Command: []string{"./run", "a b"}, Image: "base"}, nil)
			tool.Folder = []manifests.FolderEntry{{Path: "data/x", Mode: 0o644, Data: []byte("x")}, {Path: "run", Mode: 0o755, Data: []byte(text)}}
			return tool
		}
		tr.load(t, program("#!/bin/sh\necho \"$PWD $1 $(cat data/x)\"")).want("", "/tool a b x\n")
		tr.load(t, program("#!/bin/sh\r\ntrue\r\n")).wantError("", tiers.ToolError, "carriage return")
	})
}

func TestCommandIsConfined(t *testing.T) {
	listener := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(listener.Close)
	port := listener.URL[strings.LastIndexByte(listener.URL, ':')+1:]
	const program = `
import ctypes, errno, os, platform, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def answer(result): return errno.errorcode[ctypes.get_errno()] if result < 0 else "ok"
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print("user", os.getuid(), os.getgid(), "capabilities", int(status["CapEff"], 16), int(status["CapBnd"], 16), "sealed", int(status["NoNewPrivs"]))
print("environment", [name for name in os.environ if name not in ("PATH", "HOME", "LANG") and not name.startswith("PYTHON")])
print("others", sorted(int(p) for p in os.listdir("/proc") if p.isdigit() and int(p) != os.getpid()))
print("canary", os.path.exists(%q), "control", os.path.exists("/tool"))
print("listener", errno.errorcode[socket.socket().connect_ex(("127.0.0.1", %s))])
own = socket.create_server(("127.0.0.1", 0))
print("loopback", socket.socket().connect_ex(own.getsockname()), [line.split(":")[0].strip() for line in open("/proc/net/dev") if ":" in line])
print("unshare", answer(libc.unshare(0x10000000)), "mount", answer(libc.mount(b"x", b"/tmp", b"tmpfs", 0, None)))
clone = {"x86_64": 56, "aarch64": 220}[platform.machine()]
print("clone", answer(libc.syscall(clone, 0x10000000 | 17, 0, 0, 0, 0)), "clone3", answer(libc.syscall(435, 0, 0)), "io_uring", answer(libc.syscall(425, 1, 0)))
print("agent", os.access("/proc/1/cwd/.", os.R_OK), os.access("/proc/1/fd/0", os.R_OK))
`
	each(t, commands, func(t *testing.T, tr *tier) {
		tr.load(t, anyPython(scratch)).want(fmt.Sprintf(program, tr.canary, port), `user 65534 65534 capabilities 0 0 sealed 1
environment []
others [1]
canary False control True
listener ECONNREFUSED
loopback 0 ['lo']
unshare EPERM mount EPERM
clone EPERM clone3 ENOSYS io_uring EPERM
agent False False
`)
		tr.load(t, anyShell()).want("trap '' TERM; kill -TERM 0; kill -KILL 1; kill -STOP 1; sleep 0.1; echo alive", "alive\n")
	})
}

// A tool that acts before it has read its input must not be started before its call.
func TestStartingAheadChangesNoOutcome(t *testing.T) {
	each(t, commands|files|pooled, func(t *testing.T, tr *tier) {
		data := tiers.File{Name: "data", Data: []byte("x")}
		tr.load(t, shell("cat /in/data", readOnly)).want("", "x", data)
		tr.load(t, shell(`files=$(ls /in); cat; echo "$files"`, readOnly)).want("", "data\n", data)

		sleeper := tr.load(t, shell("sleep 1.5; cat", func(tool *manifests.Tool) { tool.Limits.Timeout = time.Second }))
		clock := tr.load(t, shell("date +%s; cat"))
		sleeper.awaitWarm()
		clock.awaitWarm()
		time.Sleep(2 * time.Second)
		sleeper.wantError("", tiers.Timeout, "limits.timeout")
		before := time.Now().Unix()
		result, err := clock.call("")
		if read, _ := strconv.ParseInt(strings.TrimSpace(string(result.Output)), 10, 64); read < before {
			t.Errorf("at %d the tool read the clock as %q, %v", before, result.Output, err)
		}
	})
}

func TestWaitingCommandStartsAheadWithNoFiles(t *testing.T) {
	each(t, commands|files|pooled, func(t *testing.T, tr *tier) {
		r := tr.load(t, shell(`test -e /in/data || began=$(date +%s%N); read -r input; cat /in/data; echo " $began"`, readOnly))
		r.awaitWarm()
		called := time.Now().UnixNano()
		result, err := r.call("go\n", tiers.File{Name: "data", Data: []byte("x")})
		var data string
		var began int64
		if _, _ = fmt.Sscan(string(result.Output), &data, &began); data != "x" || began == 0 || began > called {
			t.Errorf("called at %d: %q, %v", called, result.Output, err)
		}
	})
}
