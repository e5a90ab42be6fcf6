package main

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/testtools"
)

// startDev returns a dev, and what runs a command against it.
func startDev(t *testing.T, args ...string) (*process, func(...string) *process) {
	dev := launch(t, nil, append([]string{"dev", "--listen", "127.0.0.1:0", "--concurrency", "1"}, args...)...)
	dev.await("it printed its URL", func() bool { return strings.HasSuffix(dev.stdout.String(), "\n") })
	url, _, _ := strings.Cut(dev.stdout.String(), "\n")
	return dev, func(args ...string) *process { return launch(t, nil, append(args, "--nats", url)...) }
}

func (p *process) answer() string {
	p.t.Helper()
	p.exits(0, ".", nothing)
	return strings.TrimSpace(p.stdout.String())
}

func TestJobsOnDev(t *testing.T) {
	t.Parallel()
	const (
		chatter = `"log":"one\ntoolhost:progress 1/2 half \u001b[2J\n"`
		shown   = `^one\nprogress 1/2 half \\x1b\[2J\n`
		endless = `{` + chatter + `,"sleep_ms":3600000}`
	)
	dir, state := testtools.Build(t, "testdata/probe"), t.TempDir()
	launch(t, nil, "run", dir, `{`+chatter+`}`, "--watch").exits(0, `^""\n$`, shown+`$`)
	dev, toolhost := startDev(t, dir, "--state", state, "--http", "127.0.0.1:0")

	// There is one slot, so each step also shows that the last has freed it.
	call := toolhost("call", "probe", endless, "--watch")
	call.awaitLog("half")
	call.signal(syscall.SIGINT)
	call.exits(1, nothing, shown+`toolhost: cancelled`)

	id := toolhost("job", "submit", "probe", endless).answer()
	watch := toolhost("job", "watch", id)
	watch.awaitLog("half")
	toolhost("job", "status", id).exits(0, `"state":"running".*"progress":\{"done":1,"total":2,.*"log":\["one"\]`, nothing)
	toolhost("job", "fetch", id, "--timeout", "200ms").exits(1, nothing, `timeout: `)
	toolhost("job", "cancel", id).exits(0, `"cancelling":true`, nothing)
	watch.exits(1, `"state":"failed"`, shown+`toolhost: cancelled`)

	id = toolhost("job", "submit", "probe", `{"echo":"first"}`, "--idempotency-key", "k").answer()
	toolhost("job", "fetch", id, "--json").exits(0, `^\{"result":"first","tier":"wasm","fuel":\d+\}\n$`, nothing)
	var file struct{ Name, Ref string }
	if err := json.Unmarshal([]byte(toolhost("file", "put", writeFile(t, t.TempDir(), "a.txt", "\x00text")).answer()), &file); err != nil || file.Name != "a.txt" {
		t.Fatal(file, err)
	}
	toolhost("job", "submit", "prob").exits(1, nothing, `unknown_tool: .*did you mean "probe"`)
	toolhost("job", "fetch", "7").exits(1, nothing, `"7" is not a job's id`)
	toolhost("job", "fetch", id, "--caller", "bob").exits(1, nothing, `there is no job`)
	toolhost("call", "probe", "--idempotency-key", "").exits(2, nothing, `--idempotency-key is empty`)
	launch(t, nil, "job", "sumbit").exits(2, nothing, `sumbit`)

	dev.signal(syscall.SIGTERM)
	dev.exits(0, "", "")
	_, toolhost = startDev(t, dir, "--state", state, "--http", "127.0.0.1:0")
	toolhost("job", "fetch", id).exits(0, `^"first"\n$`, nothing)
	toolhost("call", "probe", `{"echo":"second"}`, "--idempotency-key", "k").exits(0, `^"first"\n$`, nothing)
	toolhost("file", "get", file.Ref).exits(0, `^\x00text$`, nothing)
	toolhost("file", "delete", file.Ref).exits(0, nothing, nothing)
	toolhost("file", "get", file.Ref).exits(1, nothing, `nothing at the reference`)
}

func TestLargeCallsFromTheCommandLine(t *testing.T) {
	t.Parallel()
	dir, url, text := servedProbe(t), natstest.Start(t, nil).ClientURL(), strings.Repeat("<", 3<<20)
	startServe(t, dir, "--nats", url)
	input := "@" + writeFile(t, t.TempDir(), "input.json", `{"echo":"`+text+`"}`)
	id := launch(t, nil, "job", "submit", "probe", input, "--nats", url).answer()
	for _, args := range [][]string{{"run", dir, input}, {"call", "probe", input, "--nats", url}, {"job", "fetch", id, "--nats", url}} {
		if got := launch(t, nil, args...).answer(); got != `"`+text+`"` {
			t.Errorf("%s gave %d bytes", args[0], len(got))
		}
	}
}
