package process_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/plugin-sdk/plugin"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/process"
)

const workerVariable = "PROCESS_TEST_WORKER"

// The test program is also the plugin, and a worker to be killed.
func TestMain(m *testing.M) {
	if pluginrpc.Tool.Launched() {
		switch manner, _ := os.ReadFile("manner"); string(manner) {
		case "noisy":
			fmt.Println("Connecting to the database")
		case "fails":
			log.Fatal("no configuration")
		case "hangs":
			time.Sleep(time.Hour)
		}
		plugin.Serve(open)
	}
	if dir := os.Getenv(workerVariable); dir != "" {
		runWorker(dir)
	}
	os.Exit(m.Run())
}

type order struct {
	Do    string          `json:"do,omitempty"`
	Text  string          `json:"text,omitempty"`
	Size  int             `json:"size,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
}

type answer struct {
	PID   int             `json:"pid"`
	Calls int             `json:"calls"`
	Text  string          `json:"text,omitempty"`
	Value json.RawMessage `json:"value,omitempty"`
}

var hoard [][]byte

func open(_ context.Context, settings plugin.Settings) (plugin.Handler[order, answer], error) {
	if settings["fail"] != "" {
		return nil, fmt.Errorf("cannot connect with %s", settings["token"])
	}
	calls, atStart := 0, os.Environ()
	return func(ctx context.Context, in order) (answer, error) {
		calls++
		out := answer{PID: os.Getpid(), Calls: calls, Value: in.Value, Text: strings.Repeat("x", in.Size)}
		switch in.Do {
		case "log":
			fmt.Print(in.Text)
			os.Stderr.WriteString("\xff\xfe\x00A")
		case "setting":
			out.Text = settings[in.Text]
		case "leak":
			for _, c := range settings["token"] {
				fmt.Print(string(c))
				time.Sleep(time.Millisecond)
			}
			return out, fmt.Errorf("bad token %s", settings["token"])
		case "surroundings":
			stdin, _ := io.ReadAll(os.Stdin)
			given, _ := os.ReadFile("/proc/self/environ")
			out.Text = fmt.Sprint(atStart, string(stdin), strings.Contains(string(given), "CANARY"))
		case "fail":
			return out, errors.New(in.Text)
		case "refuse":
			return out, plugin.InvalidInput("%s", in.Text)
		case "panic":
			panic(in.Text)
		case "exit":
			os.Exit(3)
		case "wait":
			fmt.Println("toolhost:progress", os.Getpid())
			<-ctx.Done()
		case "spawn":
			child := exec.Command("/bin/sleep", "300")
			if err := child.Start(); err != nil {
				return out, err
			}
			fmt.Println("toolhost:progress", child.Process.Pid)
			time.Sleep(time.Hour)
		case "stick":
			fmt.Println("toolhost:progress", os.Getpid())
			time.Sleep(time.Hour)
		case "hoard":
			for range 256 { // well past its limit, and bounded
				hoard = append(hoard, []byte(strings.Repeat("x", 1<<20)))
			}
		}
		return out, nil
	}, nil
}

func runWorker(dir string) {
	r, err := process.New(process.Config{Dir: dir}).Load(context.Background(), newTool(""))
	if err == nil {
		_, err = r.Run(context.Background(), tiers.Call{Input: []byte(`{"do":"stick"}`), Watch: func(e tiers.Event) { fmt.Println(int(e.Progress.Done)) }})
	}
	log.Fatal(err)
}

func newTool(manner string) *manifests.Tool {
	limits := manifests.DefaultLimits()
	limits.Timeout, limits.Output = time.Minute, 6<<20
	if flag.Parsed() && testing.Short() { // the race detector multiplies what a process takes
		limits.Memory = 2 << 30
	}
	return &manifests.Tool{
		Manifest: manifests.Manifest{Name: "probe", Run: manifests.Run{Plugin: "bin/probe"}, Limits: limits},
		Folder:   []manifests.FolderEntry{{Path: "bin/probe", Mode: 0o644, Data: self()}, {Path: "manner", Mode: 0o644, Data: []byte(manner)}},
	}
}
