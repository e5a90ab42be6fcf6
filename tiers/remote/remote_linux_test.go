package remote

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
	"github.com/toolhost/toolhost/tiers/remote/server"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// A recorder is a driver whose sandboxes echo, and which keeps what it was asked for.
type recorder struct {
	spec   atomic.Pointer[sandbox.Spec]
	bound  atomic.Int64
	living atomic.Int64
	broken atomic.Bool
}

func (*recorder) Level() manifests.Tier { return manifests.GVisor }
func (*recorder) Emulated() bool        { return true }
func (*recorder) Close() error          { return nil }
func (*recorder) Memory() int64         { return 400 << 20 }

func (r *recorder) Prepare(_ context.Context, spec sandbox.Spec) (sandbox.Template, error) {
	r.spec.Store(&spec)
	return r, nil
}

func (r *recorder) Start(context.Context) (sandbox.Box, error) {
	r.living.Add(1)
	ours, theirs := net.Pipe()
	go io.Copy(theirs, theirs) //nolint:errcheck // it ends with the pipe
	return echo{ours, r}, nil
}

type echo struct {
	net.Conn
	driver *recorder
}

func (echo) Park() error       { return nil }
func (echo) PeakMemory() int64 { return 1234 }

func (e echo) Bind(bytes int64) error {
	if e.driver.broken.Load() {
		return errors.New("it had died")
	}
	e.driver.bound.Store(bytes)
	return nil
}

func (e echo) Kill() sandbox.Death {
	e.Close()
	return sandbox.Death{OutOfMemory: true, Cause: "a cause", Console: "a console"}
}

func (e echo) Destroy() error {
	e.driver.living.Add(-1)
	return nil
}

// A rig is a driver process, in this one, and a worker's end of it.
type rig struct {
	*driver
	t         *testing.T
	recorder  *recorder
	policy    atomic.Pointer[policy.Policy]
	dir, root string
	stop      func()
}

func newRig(t *testing.T) *rig {
	installtest.Require(t)
	r := &rig{t: t, recorder: &recorder{}}
	var err error
	if r.dir, err = os.MkdirTemp("/var/tmp", "remote"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(r.dir) })
	// The installation is the test's own, but for the agent, which is slow to build.
	agent, err := install.Dir("").Agent(t.Context(), nil)
	store := images.Store{Dir: install.Dir(r.path("install"))}
	r.must(err, os.MkdirAll(store.Dir.Path("images"), 0o755), os.Symlink(filepath.Dir(filepath.Dir(agent)), store.Dir.Path("agents")),
		os.MkdirAll(r.path("tool"), 0o755), os.WriteFile(r.path("tool/run"), []byte("code"), 0o755), os.Mkdir(r.path("reference"), 0o755),
		os.MkdirAll(r.path("open/inside"), 0o755), os.Chmod(r.path("open"), 0o777))
	base, err := store.Upload(t.Context(), bytes.NewReader(tarOf(&tar.Header{Name: "file"})))
	r.must(err, store.SetBuiltin("base", base, ""))
	r.root = base.Name()
	r.setPolicy("limits: {memory: 64MiB, cpu: 1, processes: 10, scratch: 1MiB}\nceilings: {files: 1MiB, input: 1KiB, folder: 1MiB, module: 1MiB}")
	r.serve()
	client, err := Dial(r.path("socket"))
	r.must(err)
	t.Cleanup(func() { client.Close() })
	r.eventually("the driver answers", func() bool {
		tier, err := client.Tier(t.Context(), manifests.GVisor, r.path("state"), sandbox.Config{})
		if err == nil {
			d, _, _ := tier.Driver()
			r.driver = d.(*driver)
		}
		return err == nil
	})
	return r
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) must(errs ...error) {
	r.t.Helper()
	if err := errors.Join(errs...); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) setPolicy(text string) {
	p, err := policy.Parse(r.path("policy.yaml"), []byte("mounts: {reference: reference, swappable: open/inside}\n"+text))
	r.must(err)
	r.policy.Store(p)
}

func (r *rig) serve() {
	s := server.New(server.Config{InstallDir: r.path("install"), Policy: r.policy.Load, Memory: 1 << 30,
		Open: func(context.Context, manifests.Tier) (*sandbox.Tier, error) {
			return sandbox.New(r.recorder, r.dir, sandbox.Config{Pool: sandbox.PoolConfig{Memory: 1 << 30}})
		}})
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- errors.Join(s.ServeGroup(ctx, r.path("socket"), os.Getgid()), s.Close()) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		r.must(<-ended)
	})
	r.t.Cleanup(r.stop)
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("it is not so that %s", what)
		}
	}
}

func (r *rig) template(folders ...sandbox.Folder) sandbox.Template {
	r.t.Helper()
	template, err := r.Prepare(r.t.Context(), sandbox.Spec{Root: r.root, Agent: "/bin/sh", In: 1, Tmp: 2, Out: 3, Exec: true, Memory: 4, CPU: 0.5, Processes: 6,
		Folders: append([]sandbox.Folder{{Source: r.path("tool"), Target: "/tool"}}, folders...)})
	r.must(err)
	return template
}

func (r *rig) copies() []string {
	found, _ := filepath.Glob(r.path("sent-*"))
	return found
}

func tarOf(entries ...*tar.Header) []byte {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	for _, entry := range entries {
		_ = w.WriteHeader(entry)
		_, _ = w.Write(make([]byte, entry.Size))
	}
	_ = w.Close()
	return buffer.Bytes()
}

func TestDriverTakesNoPathFromAWorker(t *testing.T) {
	r := newRig(t)
	template := r.template(sandbox.Folder{Source: r.path("open"), Target: "/mnt/reference"})
	got := *r.recorder.spec.Load()
	code, _ := os.ReadFile(filepath.Join(got.Folders[0].Source, "run"))
	if string(code) != "code" || filepath.Dir(got.Folders[0].Source) != r.copies()[0] || got.Folders[1].Source != r.path("reference") ||
		!strings.HasPrefix(got.Agent, r.path("install")) || !strings.HasPrefix(got.Root, r.path("install")) {
		t.Errorf("the driver was given %+v", got)
	}
	// A new field of a Spec must be added to the protocol, and checked.
	for field, value := range reflect.ValueOf(got).Fields() {
		if value.IsZero() {
			t.Errorf("%s did not reach the driver", field.Name)
		}
	}
	if r.must(template.Close()); len(r.copies()) > 0 || !r.Emulated() {
		t.Errorf("%s is left; emulated: %t", r.copies(), r.Emulated())
	}
}

func TestDriverRefusesWhatThePolicyDoesNotAllow(t *testing.T) {
	r := newRig(t)
	try := func(change func(*protocol.Spec), files ...*tar.Header) error {
		spec := protocol.Spec{Level: manifests.GVisor, Root: r.root, Memory: 64 << 20, CPU: 1, Processes: 10, Mounts: []string{"reference"}}
		change(&spec)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stream, err := protocol.Service.Open(ctx, r.conn, protocol.Prepare, spec)
		r.must(err)
		w := protocol.Writer{Stream: stream}
		_, _ = w.Write(tarOf(files...))
		_ = w.Close()
		if err := stream.ReceiveJSON(new(protocol.Made)); err != nil {
			return explain(ctx, err)
		}
		return nil
	}
	same := func(*protocol.Spec) {}
	r.must(try(same, &tar.Header{Name: "file"}))
	r.recorder.spec.Store(nil)
	for words, err := range map[string]error{
		"only for gvisor":       try(func(s *protocol.Spec) { s.Level = manifests.Process }),
		`no image "/`:           try(func(s *protocol.Spec) { s.Root = r.path("tool") }),
		`no image "../images`:   try(func(s *protocol.Spec) { s.Root = "../images/" + r.root }),
		`no mount "other"`:      try(func(s *protocol.Spec) { s.Mounts = []string{"other"} }),
		`no mount "/`:           try(func(s *protocol.Spec) { s.Mounts = []string{r.path("reference")} }),
		"twice":                 try(func(s *protocol.Spec) { s.Mounts = []string{"reference", "reference"} }),
		"could replace":         try(func(s *protocol.Spec) { s.Mounts = []string{"swappable"} }),
		"limits.memory":         try(func(s *protocol.Spec) { s.Memory = 256 << 20 }),
		"needs a limit":         try(func(s *protocol.Spec) { s.CPU = 0 }),
		"limits.cpu":            try(func(s *protocol.Spec) { s.CPU = 1.5 }),
		"limits.processes":      try(func(s *protocol.Spec) { s.Processes = 1000 }),
		"/tmp of 2 MiB":         try(func(s *protocol.Spec) { s.Tmp = 2 << 20 }),
		"/out of":               try(func(s *protocol.Spec) { s.Out = -1 }),
		"ceilings.files":        try(func(s *protocol.Spec) { s.In = 1 << 30 }),
		"ceilings.folder":       try(same, &tar.Header{Name: "a", Size: 1 << 20}, &tar.Header{Name: "b", Size: 1}),
		`"link" is not a plain`: try(same, &tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: r.dir}),
		`"pipe" is not a plain`: try(same, &tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}),
		`"../up" is not a`:      try(same, &tar.Header{Name: "../up"}),
	} {
		if !errors.Is(err, tiers.Denied) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want denied with %s", err, words)
		}
	}
	if spec := r.recorder.spec.Load(); spec != nil {
		t.Errorf("the driver was given %+v", spec)
	}

	// A new policy holds for the templates that there are already.
	template := r.template()
	for _, text := range []string{"floor: microvm", "allowed_tiers: [wasm]", "revoked: {digests: [" + strings.TrimPrefix(r.root, "upload-") + "]}"} {
		r.setPolicy(text)
		if _, err := template.Start(t.Context()); err == nil || !strings.Contains(err.Error(), "refuses") {
			t.Errorf("under %s: %v", text, err)
		}
	}
	r.must(template.Close())
	r.eventually("no copy is left", func() bool { return len(r.copies()) == 0 })
}

func TestSandboxThroughTheDriver(t *testing.T) {
	r := newRig(t)
	template := r.template()
	b, err := template.Start(t.Context())
	r.must(err, b.Park(), b.Bind(1<<40))
	sent := bytes.Repeat([]byte("0123456"), 1<<20)
	go b.Write(sent) //nolint:errcheck // what is read shows it
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(b, got); err != nil || !bytes.Equal(got, sent) || b.(sandbox.Measured).PeakMemory() != 1234 {
		t.Errorf("the stream was changed, or the memory lost: %v", err)
	}
	if bound := r.recorder.bound.Load(); bound != 1+1<<10 {
		t.Errorf("it was bound with %d bytes, which is not the policy's most", bound)
	}

	// One that cannot be bound gets nothing of its call, and says so.
	r.recorder.broken.Store(true)
	other, err := template.Start(t.Context())
	r.must(err, other.Bind(0))
	_, _ = other.Write([]byte("a call"))
	if n, err := other.Read(got); err == nil || !other.Kill().OutOfMemory || !other.(sandbox.Hasty).Unbound() {
		t.Errorf("it echoed %q, or does not say that it was unbound: %v", got[:n], err)
	}
	if _, err := template.Start(t.Context()); err == nil || !strings.Contains(err.Error(), "--memory") {
		t.Errorf("a third sandbox of 400 MiB in 1 GiB: %v", err)
	}
	if death := b.Kill(); death != (sandbox.Death{OutOfMemory: true, Cause: "a cause", Console: "a console"}) || b.(sandbox.Hasty).Unbound() {
		t.Errorf("its death is %+v", death)
	}
	if _, err := b.Read(got); err == nil {
		t.Error("it can be read after its death")
	}
	r.must(b.Destroy())
	_, err = template.Start(t.Context())
	r.must(err)

	r.conn.Close() // as when the worker is killed
	r.eventually("all that the worker had is gone", func() bool { return r.recorder.living.Load() == 0 && len(r.copies()) == 0 })
}

func TestWorkerOutlastsARestartOfTheService(t *testing.T) {
	r := newRig(t)
	template := r.template()
	b, err := template.Start(t.Context())
	r.must(err)
	r.stop()
	if _, err := b.Read(make([]byte, 1)); err == nil || !strings.Contains(b.Kill().Cause, "driver") || r.recorder.living.Load() != 0 {
		t.Errorf("its sandbox outlived the service: %v", err)
	}
	r.must(b.Destroy())
	r.serve()
	r.eventually("sandboxes start again", func() bool { _, err := template.Start(t.Context()); return err == nil })
}

func TestAServiceThatComesBackWithEmulationIsRefused(t *testing.T) {
	r := newRig(t)
	old := r.template()
	r.stop()
	r.opened.Emulated = false // as if the first service had had KVM
	r.serve()
	refused := func(err error) bool { return err != nil && strings.Contains(err.Error(), "another kind of processor") }
	r.eventually("a tool that was loaded is refused", func() bool { _, err := old.Start(t.Context()); return refused(err) })
	_, err := r.Prepare(t.Context(), sandbox.Spec{Root: r.root, Memory: 4, CPU: 1, Processes: 1, Folders: []sandbox.Folder{{Source: r.path("tool"), Target: "/tool"}}})
	if !refused(err) || !errors.Is(err, tiers.TierUnavailable) {
		t.Errorf("a new tool got %v", err)
	}
}

func TestWorkerSendsAnImageThatTheDriverLacks(t *testing.T) {
	r := newRig(t)
	r.must(os.MkdirAll(r.path("tool/rootfs/bin"), 0o755), os.WriteFile(r.path("tool/rootfs/bin/program"), []byte("its own"), 0o755),
		os.Symlink("/bin/program", r.path("tool/rootfs/link")),
		os.WriteFile(r.path("tool/tool.yaml"), []byte("name: own\nrun: {command: [program], image: rootfs}\n"), 0o644))
	tool, err := manifests.ReadTool(r.path("tool"))
	r.must(err)
	first, _, err := r.Supply(t.Context(), tool)
	r.must(err)
	installed, _, err := images.Store{Dir: install.Dir(r.path("install"))}.Named(first.Root)
	r.must(err)
	program, _ := os.ReadFile(filepath.Join(installed.Root, "bin/program"))
	again, _, err := r.Supply(t.Context(), tool)
	if target, _ := os.Readlink(filepath.Join(installed.Root, "link")); string(program) != "its own" || target != "/bin/program" || again.Root != first.Root {
		t.Errorf("the driver has %q and a link to %q, as %s and then %s: %v", program, target, first.Root, again.Root, err)
	}

	// The driver itself asks no registry.
	registry, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	r.must(err)
	defer registry.Close()
	var found protocol.Found
	r.must(r.ask(t.Context(), protocol.Find, protocol.Wanted{Name: registry.Addr().String() + "/image:tag"}, &found), registry.SetDeadline(time.Now().Add(20*time.Millisecond)))
	if _, err := registry.Accept(); err == nil || found.Root != "" {
		t.Errorf("it connected, or found %q", found.Root)
	}
}
