package audit

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// A shelf is a sink that a test can take away, or stall.
type shelf struct {
	limit int
	away  atomic.Bool
	gate  sync.RWMutex // Store waits while it is locked

	mu      sync.Mutex
	batches [][]byte
}

func (s *shelf) Prepare(context.Context) (int, error) {
	if s.limit > 0 {
		return s.limit, nil
	}
	return 1 << 20, nil
}

func (s *shelf) Store(ctx context.Context, _ string, batch []byte) error {
	s.gate.RLock()
	defer s.gate.RUnlock()
	if limit, _ := s.Prepare(ctx); s.away.Load() || len(batch) > limit {
		return errors.New("away")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.batches = append(s.batches, bytes.Clone(batch))
	return nil
}

func (s *shelf) records(t *testing.T, f Filter) (all []Record) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, batch := range s.batches {
		records, err := Decode(batch, f)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, records...)
	}
	return all
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

// A rig is a host with a trail. Its tools echo their input, or fail if that is "fail".
type rig struct {
	*host.Host
	trail *Trail
	runs  atomic.Int64
	close func()
}

func newRig(t *testing.T, sink Sink, config Config) *rig {
	t.Helper()
	dir, r := t.TempDir(), &rig{}
	faketier.WriteTool(t, dir, "echo", "name: echo\nversion: 1.2.3\ndeterministic: true")
	faketier.WriteTool(t, dir, "payroll", "name: payroll\ntrust: {data: high-stakes}")
	policy := filepath.Join(t.TempDir(), "policy.yaml")
	err := os.WriteFile(policy, []byte("audit: {digests_only: {callers: [lawyer]}}"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	run := func(_ context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
		r.runs.Add(1)
		if bytes.HasPrefix(call.Input, []byte(`"fail`)) {
			return tiers.Result{Fuel: 7}, tiers.Errorf(tiers.ToolError, "cannot use %s", call.Input)
		}
		return tiers.Result{Output: call.Input, Fuel: 1234, Memory: 1 << 20, Warm: true}, nil
	}
	config.Worker = "w1"
	if r.trail, err = Open(config); err != nil {
		t.Fatal(err)
	}
	r.trail.Start(sink)
	r.Host, err = host.New(host.Config{
		Tiers:          []tiers.Tier{&faketier.Tier{OnRun: run}, &faketier.Tier{At: manifests.GVisor, OnRun: run}},
		TrustManifests: true, Policy: policy, Recorder: r.trail,
	})
	if err == nil {
		err = r.Load(t.Context(), dir)
	}
	if err != nil {
		t.Fatal(err)
	}
	r.close = sync.OnceFunc(func() { _, _ = r.Close(), r.trail.Close() })
	t.Cleanup(r.close)
	return r
}

func (r *rig) echo(input string) (host.Result, error) {
	return r.Call(context.Background(), host.Request{Tool: "echo", Input: []byte(input)})
}

// noise is a JSON string that does not compress.
func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return `"` + text.String()[:size] + `"`
}

func digest(data string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(data))) }

func TestEveryCallHasOneRecord(t *testing.T) {
	sink := &shelf{}
	r, began := newRig(t, sink, Config{}), time.Now()
	const input = `{"n": 1152921504606846977}`
	var ids []string
	for _, req := range []host.Request{
		{Tool: "echo", Input: []byte(input), Caller: "alice", TraceParent: "00-ab"},
		{Tool: "echo", Input: []byte(input), Caller: "alice", TraceParent: "00-ab", MinTier: manifests.GVisor},
		{Tool: "echo", Input: []byte(`"fail"`)},
		{Tool: "echo", Input: []byte("{\xff")},
		{Tool: "nosuch"},
	} {
		result, _ := r.Call(t.Context(), req)
		ids = append(ids, result.ID)
	}
	ids = append(ids, r.Refuse(host.Request{Tool: "echo", InputRef: "r"}, tiers.Errorf(tiers.Denied, "no")).ID)
	await(t, "the batch left by itself", func() bool { return len(sink.records(t, Filter{})) == len(ids) })

	all := sink.records(t, Filter{})
	for i, code := range []tiers.Code{"", "", tiers.ToolError, tiers.InvalidInput, tiers.UnknownTool, tiers.Denied} {
		if got := all[i]; got.ID != ids[i] || (got.Error == nil) != (code == "") || code != "" && (got.Error.Code != code || got.Result != nil) {
			t.Errorf("record %d is %+v, want the code %q", i, got, code)
		}
	}
	if got := all[5].Input; got.Omitted != "unread" || got.SHA256 != "" {
		t.Errorf("an input that was never fetched is %+v", got)
	}
	wasm, escalated := all[0], all[1]
	if wasm.Time.Before(began.Round(0)) || wasm.Times.Total < wasm.Times.Ran || wasm.Times.Total <= 0 || wasm.Tier != manifests.Wasm {
		t.Errorf("got %+v", wasm)
	}
	if escalated.Tier != manifests.GVisor || !strings.Contains(escalated.Why[0], "asks for it: at least gvisor") || !slices.Equal(escalated.Why[1:], wasm.Why) {
		t.Errorf("the escalated call ran in %s because %q", escalated.Tier, escalated.Why)
	}
	listing, _ := r.Lookup("echo")
	data := fmt.Sprintf(`{"size":%d,"sha256":%q,"json":{"n":1152921504606846977}}`, len(input), digest(input))
	want := `{"format":1,"time":"0001-01-01T00:00:00Z","worker":"w1","caller":"alice","tool":"echo","version":"1.2.3","digest":"` + listing.Digest +
		`","review":"trusted","deterministic":true,"warm":true,"input":` + data + `,"result":` + data + `,"fuel":1234,"memory":1048576,"traceparent":"00-ab"}`
	for _, record := range all[:2] {
		record.ID, record.Time, record.Times, record.Tier, record.Why = "", time.Time{}, Times{}, 0, nil
		if got, _ := json.Marshal(record); string(got) != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}

	for want, f := range map[int]Filter{
		0: {Since: time.Now().Add(time.Hour)}, 1: {Tier: manifests.GVisor}, 2: {Caller: "alice"}, 3: {Tool: "echo", Failed: true}, 6: {Until: time.Now().Add(time.Hour)},
	} {
		if got := len(sink.records(t, f)); got != want {
			t.Errorf("%+v chose %d records, want %d", f, got, want)
		}
	}
}

func TestConfidentialDataIsKeptNowhere(t *testing.T) {
	sink := &shelf{}
	r := newRig(t, sink, Config{})
	for _, req := range []host.Request{{Tool: "payroll"}, {Tool: "payrol"}, {Tool: "echo", Caller: "lawyer"}} {
		for _, input := range []string{`"salary"`, `"fail salary"`, `salary`} {
			req.Input = []byte(input)
			_, _ = r.Call(t.Context(), req)
		}
	}
	_, _ = r.echo(`"control"`)
	r.close()

	all := sink.records(t, Filter{})
	text, _ := json.Marshal(all)
	if len(all) != 10 || bytes.Contains(text, []byte("salary")) || !bytes.Contains(text, []byte("control")) {
		t.Errorf("got %s", text)
	}
	if got := all[0]; got.Input.SHA256 != digest(`"salary"`) || got.Result.SHA256 != got.Input.SHA256 || got.Input.Omitted != "high-stakes" || all[6].Input.Omitted != "confidential" {
		t.Errorf("got %+v and %+v", got.Input, got.Result)
	}
}

func TestLargeDataAndSmallSinks(t *testing.T) {
	sink := &shelf{limit: 4 << 10}
	r := newRig(t, sink, Config{MaxData: 10_000})
	inputs := []string{noise(20_000), noise(9_000)}
	for range 50 {
		inputs = append(inputs, noise(500))
	}
	for _, input := range inputs {
		_, _ = r.echo(input)
	}
	r.close()
	all := sink.records(t, Filter{})
	if len(all) != len(inputs) {
		t.Fatalf("got %d records of %d", len(all), len(inputs))
	}
	for i, record := range all {
		if got := record.Input; got.SHA256 != digest(inputs[i]) || got.Size != len(inputs[i]) || (got.Omitted == "size") != (i < 2) {
			t.Errorf("record %d has %+v", i, got)
		}
	}
}

func TestSpoolOutlastsTheSinkAndTheProcess(t *testing.T) {
	sink, config := &shelf{}, Config{Spool: t.TempDir(), Destination: "a"}
	sink.away.Store(true)
	first, second := newRig(t, sink, config), newRig(t, sink, config)
	for range 40 { // enough for several segments
		_, _ = first.echo(noise(60_000))
		_, _ = second.echo(`1`)
	}
	first.close()
	second.close()

	elsewhere := &shelf{}
	newRig(t, elsewhere, Config{Spool: config.Spool, Destination: "b"}).close()
	if got := len(elsewhere.records(t, Filter{})); got != 0 {
		t.Errorf("%d records went to another fleet's sink", got)
	}

	heir := newRig(t, sink, config)
	_, _ = heir.echo(`2`)
	await(t, "the sink was missed", func() bool { return heir.trail.Stats().Away })
	sink.away.Store(false)
	await(t, "the spool emptied", func() bool { s := heir.trail.Stats(); return s.Saved == 1 && s.Spooled == 0 && !s.Away })
	left, _ := filepath.Glob(filepath.Join(config.Spool, "*", "*.spool*"))
	if got := len(sink.records(t, Filter{})); got != 81 || len(left) > 0 {
		t.Errorf("got %d records of 81, and left %q", got, left)
	}
}

func TestTornSpoolLosesOnlyItsLastBatch(t *testing.T) {
	sink, config := &shelf{}, Config{Spool: t.TempDir(), Strict: true}
	sink.away.Store(true)
	r := newRig(t, sink, config)
	for range 3 {
		_, _ = r.echo(`1`)
	}
	r.close()
	files, _ := filepath.Glob(filepath.Join(config.Spool, "0", "*.spool"))
	last := files[len(files)-1]
	if info, err := os.Stat(last); err != nil || os.Truncate(last, info.Size()-5) != nil {
		t.Fatal(err)
	}
	sink.away.Store(false)
	newRig(t, sink, config).close()
	if _, err := os.Stat(last + ".damaged"); err != nil || len(sink.records(t, Filter{})) != 2 {
		t.Errorf("got %d records, want 2, and %v", len(sink.records(t, Filter{})), err)
	}
}

func TestFullSpoolLeavesACountedGap(t *testing.T) {
	const calls = 100
	sink := &shelf{}
	sink.away.Store(true)
	config := Config{Spool: t.TempDir(), SpoolSize: 100 << 10}
	r := newRig(t, sink, config)
	for range calls {
		if _, err := r.echo(noise(20_000)); err != nil {
			t.Fatal(err)
		}
	}
	await(t, "every batch had its turn", func() bool { s := r.trail.Stats(); return s.Saved+s.Lost == calls })
	stats := r.trail.Stats()
	if stats.Lost == 0 || stats.Spooled > config.SpoolSize+2*batchSize {
		t.Errorf("got %+v", stats)
	}
	r.close()
	sink.away.Store(false)
	newRig(t, sink, config).close()
	all := sink.records(t, Filter{Tool: "echo"})
	if gap := all[len(all)-1].Lost; gap == nil || gap.Records != stats.Lost || len(all)-1 != int(stats.Saved) {
		t.Errorf("got %d records and the gap %+v, after %+v", len(all)-1, gap, stats)
	}
}

func TestStalledSinkDelaysNoCallAndBoundsMemory(t *testing.T) {
	const calls = 400
	sink := &shelf{}
	sink.gate.Lock()
	r, input := newRig(t, sink, Config{}), `"`+strings.Repeat("a", 60_000)+`"`
	for range calls {
		_, _ = r.echo(input)
	}
	if backlog := r.trail.backlog.Load(); backlog > digestBacklog+2*batchSize {
		t.Errorf("%d bytes wait in memory", backlog)
	}
	sink.gate.Unlock()
	r.close()
	all := sink.records(t, Filter{})
	if len(all) != calls || all[0].Input.Omitted != "" || all[calls-1].Input.Omitted != "backlog" || all[calls-1].Input.SHA256 != digest(input) {
		t.Errorf("got %d records of %d", len(all), calls)
	}
}

func TestStrictRecordsBeforeItReplies(t *testing.T) {
	sink := &shelf{}
	r := newRig(t, sink, Config{Strict: true})
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for _, input := range []string{`1`, `"fail"`, `{`, `2`} {
				if result, _ := r.echo(input); len(sink.records(t, Filter{ID: result.ID})) != 1 {
					t.Errorf("the reply to %s came before its record", input)
				}
			}
		})
	}
	callers.Wait()

	sink.away.Store(true)
	if result, err := r.echo(`3`); !errors.Is(err, tiers.OutcomeUnknown) || result.Output != nil {
		t.Errorf("with no record: got %s, %v", result.Output, err)
	}
	runs := r.runs.Load()
	if _, err := r.echo(`4`); !errors.Is(err, tiers.Busy) || r.runs.Load() != runs {
		t.Errorf("while nothing can be recorded: got %v, and %d runs", err, r.runs.Load()-runs)
	}
	sink.away.Store(false)
	await(t, "calls ran again", func() bool { _, err := r.echo(`5`); return err == nil })
	await(t, "the trail had the gap", func() bool {
		return slices.ContainsFunc(sink.records(t, Filter{}), func(r Record) bool { return r.Lost != nil })
	})
}

func TestStrictTakesTheSpoolUntilItIsFull(t *testing.T) {
	sink := &shelf{}
	sink.away.Store(true)
	r := newRig(t, sink, Config{Strict: true, Spool: t.TempDir(), SpoolSize: 15_000})
	for i, want := range []error{nil, nil, tiers.Busy} {
		before := r.trail.Stats().Spooled
		if _, err := r.echo(noise(10_000)); !errors.Is(err, want) || want == nil && r.trail.Stats().Spooled <= before {
			t.Fatalf("call %d: got %v, want %v, with %+v", i, err, want, r.trail.Stats())
		}
	}
}

func TestRecordingAllocatesNothing(t *testing.T) {
	r := newRig(t, &shelf{}, Config{})
	req := host.Request{Tool: "echo", Input: []byte(`{"text":"a b"}`)}
	result, _ := r.Call(t.Context(), req)
	if allocations := testing.AllocsPerRun(10_000, func() { _ = r.trail.Record(req, result, nil) }); allocations > 0 {
		t.Errorf("%v allocations a call", allocations)
	}
}
