package host_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func writePolicy(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	writeFile(t, path, text)
	return path
}

// A fleet is a host that enforces the lock, on three tiers whose tools answer with their version.
type fleet struct {
	*host.Host
	t           *testing.T
	dir, policy string
	onLoad      func(*manifests.Tool)

	mu  sync.Mutex
	log strings.Builder
	ran manifests.Manifest
}

func (f *fleet) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(p)
}

func newFleet(t *testing.T, policy string) *fleet {
	t.Helper()
	f := &fleet{t: t, dir: t.TempDir(), policy: writePolicy(t, "toolhost: 1\n"+policy)}
	config := host.Config{Policy: f.policy, Logger: slog.New(slog.NewTextHandler(f, nil))}
	var open []*faketier.Tier
	for level := manifests.Wasm; level <= manifests.MicroVM; level++ {
		tier := &faketier.Tier{At: level}
		tier.OnLoad = func(_ context.Context, tool *manifests.Tool) error {
			if tool.Name == "slow" {
				f.onLoad(tool)
			}
			return nil
		}
		tier.OnRun = func(_ context.Context, tool *manifests.Tool, _ tiers.Call) (tiers.Result, error) {
			f.ran = tool.Manifest
			return tiers.Result{Output: []byte(strconv.Quote(tool.Version))}, nil
		}
		config.Tiers, open = append(config.Tiers, tier), append(open, tier)
	}
	var err error
	if f.Host, err = host.New(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		f.Close()
		for _, tier := range open {
			if n := tier.Open.Load(); n != 0 {
				t.Errorf("%d runners are left open in %s", n, tier.At)
			}
		}
	})
	return f
}

func (f *fleet) write(manifest string) {
	faketier.WriteTool(f.t, f.dir, "t", "name: t\n"+manifest)
}

func (f *fleet) lock() string { return filepath.Join(f.dir, "tools.lock") }

func (f *fleet) approve(d review.Decision) {
	f.t.Helper()
	d.By, d.Now, d.All = "alice", time.Now(), true
	survey, err := review.Read(f.dir, manifests.Reader{})
	if err == nil {
		err = lockfile.Update(f.t.Context(), f.lock(), func(lock lockfile.Lock) error {
			_, err := review.Approve(lock, survey, d)
			return err
		})
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

// reload wants an error that holds the text, or none for "".
func (f *fleet) reload(want string) {
	f.t.Helper()
	if err := f.Load(f.t.Context(), f.dir); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		f.t.Fatalf("Load: got %v, want %q", err, want)
	}
}

// want checks that a call and the list agree on the tool t.
func (f *fleet) want(tier manifests.Tier, state, version string) {
	f.t.Helper()
	result, err := f.Call(f.t.Context(), host.Request{Tool: "t"})
	if err != nil || result.Tier != tier || string(result.Output) != strconv.Quote(version) {
		f.t.Errorf("ran version %s in %q with error %v; want %q in %s", result.Output, result.Tier, err, version, tier)
	}
	for _, listed := range f.List() {
		if listed.Name == "t" && (listed.Tier != tier || listed.Review != state) {
			f.t.Errorf("listed as %s in %s (%s); want %s in %s", listed.Review, listed.Tier, listed.ReviewDetail, state, tier)
		}
	}
}

func (f *fleet) wantDenied(req host.Request, why string) {
	f.t.Helper()
	req.Tool = "t"
	_, err := f.Call(f.t.Context(), req)
	wantError(f.t, err, tiers.Denied, why)
}

func (f *fleet) wantLogged(text string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !strings.Contains(f.log.String(), text) {
		f.t.Errorf("the log lacks %q:\n%s", text, f.log.String())
	}
}

func TestUnreviewedToolIsIsolatedAndGetsNoGrants(t *testing.T) {
	f := newFleet(t, "")
	f.write("trust: {source: first-party}\ngrants: {mounts: [reference], egress: [{host: api.example.com, secret: token}]}")
	f.reload("")
	f.want(manifests.MicroVM, "unreviewed", "")
	if want := (manifests.Grants{Filesystem: manifests.ReadOnly}); !reflect.DeepEqual(f.ran.Grants, want) {
		t.Errorf("the tier was given %+v", f.ran.Grants)
	}

	writeFile(t, f.policy, "unreviewed: refuse")
	f.reload("")
	f.wantDenied(host.Request{}, "refuses unreviewed")
}

func TestLastApprovedVersionIsKept(t *testing.T) {
	f := newFleet(t, "")
	f.write("version: 1")
	f.approve(review.Decision{})
	f.reload("")
	f.want(manifests.Wasm, "approved", "1")

	f.write("version: 2")
	f.reload("")
	f.want(manifests.Wasm, "approved", "1")
	f.wantLogged("serving the last approved version")
	if notes := fmt.Sprint(f.List()[0].Notes); !strings.Contains(notes, "last approved version") {
		t.Errorf("the list says only %s", notes)
	}
	f.write("version: 2\nlimts: {}")
	f.reload("limts")
	f.want(manifests.Wasm, "approved", "1")
	faketier.WriteTool(t, f.dir, "t", "name: other")
	f.reload("")
	f.want(manifests.Wasm, "approved", "1")

	f.write("version: 2")
	f.approve(review.Decision{})
	f.reload("")
	f.want(manifests.Wasm, "approved", "2")

	// The old version is held only while the lock approves it.
	f.write("version: 3")
	writeFile(t, f.lock(), string(lockfile.Lock{}.Encode()))
	f.reload("")
	f.want(manifests.MicroVM, "unreviewed", "3")
}

func TestOneChangedByteIsUnreviewed(t *testing.T) {
	f := newFleet(t, "")
	f.write("")
	f.approve(review.Decision{})
	writeFile(t, filepath.Join(f.dir, "t", "tool.wasm"), "\x00asm\x01\x00\x00\x00\x00\x02\x01x")
	f.reload("")
	f.want(manifests.GVisor, "unreviewed", "")
}

func TestCopyOfANameLeavesTheApprovedToolUp(t *testing.T) {
	f := newFleet(t, "")
	f.write("version: 1")
	f.approve(review.Decision{})
	faketier.WriteTool(t, f.dir, "a", "name: t\nversion: 666")
	f.reload("share the name")
	f.want(manifests.Wasm, "approved", "1")
}

func TestAuthorsOwnLockDoesNotCount(t *testing.T) {
	f := newFleet(t, "")
	f.write("")
	f.approve(review.Decision{})
	if err := os.Rename(f.lock(), filepath.Join(f.dir, "t", "tools.lock")); err != nil {
		t.Fatal(err)
	}
	f.reload("")
	f.want(manifests.MicroVM, "unreviewed", "")

	writeFile(t, f.lock(), string(lockfile.Lock{}.Encode()))
	f.dir = filepath.Join(f.dir, "t")
	f.reload("")
	f.want(manifests.MicroVM, "unreviewed", "")
}

func TestExpiryMovesAToolUpWithNoReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "")
		f.write("trust: {source: third-party}")
		f.approve(review.Decision{
			Expires:   new(time.Now().Add(2 * time.Hour)),
			Exception: &lockfile.Exception{Tier: manifests.Wasm, Reason: "audited", Expires: time.Now().Add(time.Hour)},
		})
		f.reload("")
		time.Sleep(time.Hour - time.Nanosecond)
		f.want(manifests.Wasm, "approved", "")
		time.Sleep(time.Nanosecond)
		f.want(manifests.GVisor, "approved", "")
		time.Sleep(time.Hour)
		f.want(manifests.MicroVM, "expired", "")
		synctest.Wait()
		f.wantLogged("its approval expired")
	})
}

func TestSlowLoadDelaysNeitherFloorNorExpiry(t *testing.T) {
	f := newFleet(t, "")
	f.write("trust: {source: third-party}")
	faketier.WriteTool(t, f.dir, "u", "name: u")
	expires := time.Now().Add(2 * time.Second).Truncate(time.Second)
	f.approve(review.Decision{Expires: &expires})
	f.reload("")

	loading, release, done := make(chan struct{}), make(chan struct{}), make(chan error)
	f.onLoad = func(*manifests.Tool) {
		close(loading)
		<-release
	}
	faketier.WriteTool(t, f.dir, "slow", "name: slow")
	writeFile(t, f.policy, "tools: {u: {floor: microvm}}")
	go func() { done <- f.Load(t.Context(), f.dir) }()
	<-loading
	if result, err := f.Call(t.Context(), host.Request{Tool: "u"}); result.Tier != manifests.MicroVM {
		t.Errorf("u ran in %q, %v", result.Tier, err)
	}
	time.Sleep(time.Until(expires))
	f.want(manifests.MicroVM, "expired", "")
	close(release)
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestPolicyTakesEffectOnReload(t *testing.T) {
	f := newFleet(t, "")
	f.write("limits: {memory: 1GiB, timeout: 1s}")
	f.approve(review.Decision{})
	for policy, want := range map[string]manifests.Tier{
		"floor: gvisor":                      manifests.GVisor,
		"tools: {t: {floor: microvm}}":       manifests.MicroVM,
		"tools: {u: {floor: microvm}}":       manifests.Wasm,
		"floor: process":                     manifests.Wasm,
		"allowed_tiers: [microvm]":           manifests.MicroVM,
		"{floor: gvisor, tools: {t: {}}}":    manifests.GVisor,
		"revoked: {exceptions: [t]}":         manifests.Wasm,
		"egress: {allow_private: ['::/0']}":  manifests.Wasm,
		"limits: {memory: 1GiB, cpu: 0.5}":   manifests.Wasm,
		"allowed_tiers: [gvisor, process]\n": manifests.GVisor,
	} {
		writeFile(t, f.policy, policy)
		f.reload("")
		f.want(want, "approved", "")
	}
	f.wantLogged("the policy names a tool that is not here")

	writeFile(t, f.policy, "limits: {memory: 128MiB, timeout: 5s}")
	f.reload("")
	f.want(manifests.Wasm, "approved", "")
	if limits := f.ran.Limits; limits.Memory != 128<<20 || limits.Timeout != time.Second {
		t.Errorf("the tier was given %+v", limits)
	}

	writeFile(t, f.policy, "allowed_tiers: [wasm]")
	f.reload("")
	_, err := f.Call(t.Context(), host.Request{Tool: "t", MinTier: manifests.GVisor})
	wantError(t, err, tiers.TierUnavailable)

	writeFile(t, f.policy, "revoked: {digests: [sha256:93a44bbb96c751218e4c00d479e4c14358122a389acca16205b1e4d0dc5f9476]}")
	f.reload("")
	f.wantDenied(host.Request{}, "revokes sha256:93a44bbb")
}

func TestPolicySetsCeilings(t *testing.T) {
	f := newFleet(t, "ceilings: {input: 16, json_depth: 2, manifest: 64}")
	f.write("")
	faketier.WriteTool(t, f.dir, "long", "name: long\ndescription: "+strings.Repeat("x", 64))
	f.reload("ceiling of 64 bytes")
	for _, input := range []string{`"seventeen bytes"`, `[[[1]]]`} {
		_, err := f.Call(t.Context(), host.Request{Tool: "t", Input: []byte(input)})
		wantError(t, err, tiers.TooLarge)
	}
}

func TestCallerFloors(t *testing.T) {
	const callers = "callers: {intern: {floor: microvm}, staff: {}, '*': {floor: gvisor}}\n"
	f := newFleet(t, callers)
	f.write("")
	f.approve(review.Decision{})
	f.reload("")
	for _, c := range []struct {
		caller    string
		ask, want manifests.Tier
	}{
		{"staff", 0, manifests.Wasm},
		{"staff", manifests.GVisor, manifests.GVisor},
		{"intern", 0, manifests.MicroVM},
		{"intern", manifests.Process, manifests.MicroVM},
		{"stranger", 0, manifests.GVisor},
	} {
		if result, err := f.Call(t.Context(), host.Request{Tool: "t", Caller: c.caller, MinTier: c.ask}); result.Tier != c.want {
			t.Errorf("%+v: ran in %q, %v", c, result.Tier, err)
		}
	}
	f.wantDenied(host.Request{}, "anonymous")

	writeFile(t, f.policy, callers+"allow_anonymous: true")
	f.reload("")
	if result, err := f.Call(t.Context(), host.Request{Tool: "t"}); result.Tier != manifests.GVisor {
		t.Errorf("anonymous: ran in %q, %v", result.Tier, err)
	}
}

func TestRevokedKeyEndsItsApprovals(t *testing.T) {
	key, _ := nkeys.CreateUser()
	public, _ := key.PublicKey()
	f := newFleet(t, "reviewers: {alice: "+public+"}")
	f.write("")
	f.approve(review.Decision{})
	f.reload("")
	f.want(manifests.MicroVM, "unreviewed", "")
	f.approve(review.Decision{Key: key})
	f.reload("")
	f.want(manifests.Wasm, "approved", "")

	// A broken lock must not hold a revocation off.
	writeFile(t, f.lock(), "<<<<<<< HEAD\n")
	writeFile(t, f.policy, "reviewers: {alice: "+public+"}\nrevoked: {keys: ["+public+"]}")
	f.reload("half merged")
	f.want(manifests.MicroVM, "revoked", "")
}

func TestFailedReloadKeepsTheLastGoodState(t *testing.T) {
	for _, file := range []string{"policy", "lock"} {
		f := newFleet(t, "floor: gvisor")
		f.write("")
		f.approve(review.Decision{})
		f.reload("")
		path := map[string]string{"policy": f.policy, "lock": f.lock()}[file]
		for _, text := range []string{"", "floor:", "toolhost: 2", "toolhost-lock-format 2\n", "\x00\x01\x02"} {
			writeFile(t, path, text)
			f.reload("the last good " + file)
			f.want(manifests.GVisor, "approved", "")
		}
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		f.reload("the last good " + file)
		f.want(manifests.GVisor, "approved", "")
	}
}

func TestDamageAtStartServesNothing(t *testing.T) {
	config := on(&faketier.Tier{})
	for _, config.Policy = range []string{writePolicy(t, ""), writePolicy(t, "flor: gvisor"), filepath.Join(t.TempDir(), "absent")} {
		if _, err := host.New(config); err == nil {
			t.Errorf("%s was accepted", config.Policy)
		}
	}
	f := newFleet(t, "")
	f.write("")
	writeFile(t, f.lock(), "")
	f.reload("cut short")
	if list := f.List(); len(list) > 0 {
		t.Errorf("serving %+v", list)
	}
}

func TestRulesCostACallNoAllocation(t *testing.T) {
	allocations := func(policy string, d review.Decision) float64 {
		f := newFleet(t, policy)
		f.write("")
		f.approve(d)
		f.reload("")
		return testing.AllocsPerRun(200, func() {
			if _, err := f.Call(t.Context(), host.Request{Tool: "t", Caller: "agent"}); err != nil {
				t.Fatal(err)
			}
		})
	}
	plain := allocations("", review.Decision{})
	if ruled := allocations("callers: {agent: {floor: gvisor}}", review.Decision{Expires: new(time.Now().Add(time.Hour))}); ruled > plain {
		t.Errorf("%v allocations with a caller's floor and an expiry, and %v without", ruled, plain)
	}
}
