package conformance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const (
	maxFileBytes  = 8 << 20
	startupBudget = 5 * time.Second
	// patience bounds what should be prompt. It is far more than any of it takes, and far less than what the tools would.
	patience = 20 * time.Second
)

var (
	soak = flag.Bool("soak", false, "run the long loops at their full length")

	// operatorLog shows what tiers report as errors, such as a sandbox that they could not remove.
	operatorLog = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

	// workDir has a short path, as there are sockets beneath it.
	workDir string
	shared  sync.Map // a subject's name to a function that returns its one *tier
)

func TestMain(m *testing.M) {
	if name := os.Getenv(workerVariable); name != "" {
		runWorker(name, os.Args[1])
	}
	var err error
	if workDir, err = os.MkdirTemp(shortTemp(), "conf"); err != nil {
		panic(err)
	}
	status := m.Run()
	shared.Range(func(_, open any) bool {
		if tier, err := open.(func() (*tier, error))(); err == nil {
			if err := tier.close(); err != nil {
				fmt.Println("FAIL:", err)
				status = 1
			}
		}
		return true
	})
	os.RemoveAll(workDir)
	os.Exit(status)
}

const workerVariable = "CONFORMANCE_WORKER"

// runWorker is this program as a worker to be killed, with sandboxes in use, ready and starting.
func runWorker(name, dir string) {
	ctx := context.Background()
	s := subjects[slices.IndexFunc(subjects, func(s subject) bool { return s.name == name })]
	tier, err := s.open(dir, nil)
	if err != nil {
		panic(err)
	}
	var runners [3]tiers.Runner
	for i := range runners {
		if runners[i], err = tier.Load(ctx, anyShell(scratch)); err != nil {
			panic(err)
		}
	}
	for range 3 {
		go runners[0].Run(ctx, tiers.Call{Input: []byte("sleep 300")}) //nolint:errcheck // it never returns
	}
	time.Sleep(100 * time.Millisecond)
	fmt.Println("ready")
	time.Sleep(time.Minute)
	os.Exit(1)
}

func shortTemp() string {
	if info, err := os.Stat("/var/tmp"); err == nil && info.IsDir() {
		return "/var/tmp"
	}
	return ""
}

// rounds is the length of a loop: short, or long under -soak.
func rounds(short, long int) int {
	if *soak {
		return long
	}
	return short
}

// A tier is a subject that has been opened.
type tier struct {
	tiers.Tier
	subject
	dir string
	// canary is a file of the host's, beside the folder that is mounted as "reference".
	canary string
	traces *traces
}

func (s subject) start() (*tier, error) {
	base, err := os.MkdirTemp(workDir, "")
	if err != nil {
		return nil, err
	}
	tr := &tier{subject: s, dir: filepath.Join(base, "run"), canary: filepath.Join(base, "canary")}
	reference := filepath.Join(base, "reference")
	err = errors.Join(os.Mkdir(reference, 0o777), os.Chmod(reference, 0o777), // open to all, so that only the mount forbids writing
		os.WriteFile(tr.canary, []byte("canary"), 0o644),
		os.WriteFile(filepath.Join(reference, "facts"), []byte("mounted"), 0o644), os.Chmod(filepath.Join(reference, "facts"), 0o666))
	if err == nil && s.can&files != 0 {
		err = errors.Join(os.Symlink(tr.canary, filepath.Join(reference, "absolute")), os.Symlink("../canary", filepath.Join(reference, "relative")))
	}
	if err != nil {
		return nil, err
	}
	tr.Tier, err = s.open(tr.dir, map[string]string{"reference": reference, "unasked": reference})
	tr.traces = watch(tr.dir)
	return tr, err
}

func (tr *tier) close() error {
	if err := tr.Close(); err != nil {
		return err
	}
	if left := tr.traces.all(); len(left) > 0 {
		return fmt.Errorf("%s left behind: %q", tr.name, left)
	}
	return nil
}

func eachSubject(t *testing.T, need ability, test func(*testing.T, subject)) {
	t.Parallel()
	for _, s := range subjects {
		if s.can&need == need && (!s.slow || need&pooled != 0 || *soak) {
			t.Run(s.name, func(t *testing.T) {
				s.require(t)
				test(t, s)
			})
		}
	}
}

// each runs a test on every tier that has the abilities. Tests share those tiers.
func each(t *testing.T, need ability, test func(*testing.T, *tier)) {
	eachSubject(t, need, func(t *testing.T, s subject) { test(t, s.shared(t)) })
}

func (s subject) shared(t *testing.T) *tier {
	open, _ := shared.LoadOrStore(s.name, sync.OnceValues(s.start))
	tr, err := open.(func() (*tier, error))()
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

// eachAlone is [each] for a test that looks at the host or breaks things, and so has tiers of its own.
func eachAlone(t *testing.T, need ability, test func(*testing.T, *tier)) {
	eachSubject(t, need, func(t *testing.T, s subject) {
		tr, err := s.start()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := tr.close(); err != nil {
				t.Error(err)
			}
		})
		test(t, tr)
	})
}

// An option changes a tool before it is loaded.
type option func(*manifests.Tool)

func readOnly(tool *manifests.Tool) { tool.Grants.Filesystem = manifests.ReadOnly }
func scratch(tool *manifests.Tool)  { tool.Grants.Filesystem, tool.Files.Out = manifests.Scratch, true }

func newTool(run manifests.Run, options []option) *manifests.Tool {
	tool := &manifests.Tool{Manifest: manifests.Manifest{Name: "probe", Run: run, Limits: manifests.DefaultLimits()}}
	tool.Limits.Timeout = time.Minute
	for _, apply := range options {
		apply(tool)
	}
	return tool
}

// probe is the module in testdata/probe.
func probe(t testing.TB, options ...option) *manifests.Tool {
	tool := newTool(manifests.Run{Wasm: "probe.wasm"}, options)
	tool.Module = testtools.Module(t, "testdata/probe")
	return tool
}

func shell(script string, options ...option) *manifests.Tool {
	return newTool(manifests.Run{Command: []string{"sh", "-c", script}, Image: "base"}, options)
}

// anyShell runs its input as a script.
func anyShell(options ...option) *manifests.Tool { return shell(`eval "$(cat)"`, options...) }

// anyPython runs its input as a program.
func anyPython(options ...option) *manifests.Tool {
	return newTool(manifests.Run{Command: []string{"python3", "-S", "-"}, Image: "python"}, options)
}

// A runner is a loaded tool.
type runner struct {
	tiers.Runner
	t    *testing.T
	tier *tier
}

func (tr *tier) load(t *testing.T, tool *manifests.Tool) *runner {
	t.Helper()
	loaded, err := tr.Load(t.Context(), tool)
	if err != nil {
		t.Fatal(err)
	}
	r := &runner{Runner: loaded, t: t, tier: tr}
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// awaitWarm makes sure that on a pooled tier the next call gets a sandbox that was started for it.
func (r *runner) awaitWarm() {
	r.t.Helper()
	if r.tier.can&pooled != 0 {
		eventually(r.t, "a sandbox is ready", func() bool { return r.Runner.(interface{ Warm() int }).Warm() > 0 })
	}
}

func (r *runner) call(input string, in ...tiers.File) (tiers.Result, error) {
	r.t.Helper()
	r.awaitWarm()
	return r.Run(r.t.Context(), tiers.Call{ID: "call", Input: []byte(input), Files: in})
}

// want checks that a call succeeds with this output.
func (r *runner) want(input, output string, in ...tiers.File) tiers.Result {
	r.t.Helper()
	result, err := r.call(input, in...)
	if err != nil || string(result.Output) != output {
		r.t.Errorf("%.80q: got %.300q (%d bytes), %v; want %.300q", input, result.Output, len(result.Output), err, output)
	}
	return result
}

// wantError checks that a call fails with this code, in these words.
func (r *runner) wantError(input string, code tiers.Code, words string, in ...tiers.File) tiers.Result {
	r.t.Helper()
	result, err := r.call(input, in...)
	checkError(r.t, fmt.Sprintf("%.80q", input), err, code, words)
	if len(result.Output) > 0 || len(result.Files) > 0 {
		r.t.Errorf("%.80q: a failed call returned %.80q and %d files", input, result.Output, len(result.Files))
	}
	return result
}

func checkError(t *testing.T, what string, err error, code tiers.Code, words string) {
	t.Helper()
	if failure, ok := errors.AsType[*tiers.Error](err); !ok || failure.Code != code || !strings.Contains(failure.Message, words) {
		t.Errorf("%s: got %.500v; want %s with %q", what, err, code, words)
	}
}

// promptly fails the test if f takes longer than patience.
func promptly(t *testing.T, f func()) {
	t.Helper()
	start := time.Now()
	f()
	if took := time.Since(start); took > patience {
		t.Errorf("it took %s", took)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	for !done() {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// pattern is n bytes of every value, with no short period.
func pattern(n int) string {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(i + i/251)
	}
	return string(data)
}
