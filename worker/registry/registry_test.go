package registry_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/registry"
)

func TestUnapprovedToolIsRefusedOrIsolated(t *testing.T) {
	f := newFleet(t)
	h := f.follow(host.Config{TrustManifests: true}) // which is for its own folder alone
	f.write("a", "1", "")
	f.approve()
	f.write("b", "1", "")
	if _, err := f.tryPublish(registry.Options{}); !errors.Is(err, registry.ErrUnapproved) || len(must(f.Versions(f.ctx, ""))) > 0 {
		t.Errorf("got %v, and want nothing published", err)
	}
	reports := f.await(must(f.tryPublish(registry.Options{Unapproved: true}))...)
	f.want(h, "a", "a 1 in wasm")
	f.want(h, "b", "b 1 in microvm")
	if notes := reports[0].Notes; len(notes) != 1 || !strings.Contains(notes["b"], "never approved") {
		t.Errorf("got notes %v", notes)
	}

	f.approve()
	f.await(must(f.tryPublish(registry.Options{}))...)
	f.want(h, "b", "b 1 in wasm")

	// The lock's revocation goes with the version, through a rollback too.
	if err := lockfile.Update(f.ctx, lockfile.Locate(f.dir), func(lock lockfile.Lock) error {
		_, err := review.Revoke(lock, []string{"b"}, false)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	f.await(must(f.tryPublish(registry.Options{Unapproved: true}))...)
	f.want(h, "b", "b 1 in microvm")
	f.release("b", "2")
	f.await(must(f.Rollback(f.ctx, "b", "")))
	f.want(h, "b", "b 1 in microvm")
}

func TestVersionsNeverChange(t *testing.T) {
	f := newFleet(t)
	f.release("a", "1.0.0+x")
	if changes := must(f.tryPublish(registry.Options{})); !changes[0].Unchanged {
		t.Errorf("got %+v", changes)
	}
	for _, change := range []func(){
		func() { f.writeFile("a/tool.wasm", module("other")) },
		func() { f.write("a", "1.0.0+x", "limits: {timeout: 1s}") },
	} {
		change()
		f.write("new", "1", "")
		f.approve()
		_, err := f.tryPublish(registry.Options{})
		f.wantError(err, "versions never change")
	}
	if all := must(f.Versions(f.ctx, "")); len(all) != 1 {
		t.Errorf("a refused batch published some of its tools: %+v", all)
	}

	// With no version, the pin is the version.
	for _, code := range []string{"|first", "|second"} {
		faketier.WriteTool(t, f.dir, "a", "name: a")
		f.writeFile("a/tool.wasm", module(code))
		f.approve()
		must(f.tryPublish(registry.Options{}))
	}
	must(f.Rollback(f.ctx, "a", ""))
	f.want(f.follow(host.Config{}), "a", "first in wasm")
}

func TestRollbackAndDisable(t *testing.T) {
	f := newFleet(t)
	h := f.follow(host.Config{})
	for _, version := range []string{"1", "2", "3"} {
		f.release("a", version)
	}
	for _, want := range []string{"a 2", "a 1"} {
		f.await(must(f.Rollback(f.ctx, "a", "")))
		f.want(h, "a", want)
	}
	_, err := f.Rollback(f.ctx, "a", "")
	f.wantError(err, "no earlier version")
	_, err = f.Rollback(f.ctx, "a", "9")
	f.wantError(err, `no version "9"`)
	_, err = f.SetDisabled(f.ctx, "a.>", true)
	f.wantError(err, "no published tool")

	f.await(must(f.SetDisabled(f.ctx, "a", true)))
	f.await(must(f.Rollback(f.ctx, "a", "v3")))
	f.release("a", "4")
	for _, h := range []*host.Host{h, f.follow(host.Config{})} {
		if f.want(h, "a", `denied: tool "a" is disabled`); len(h.List()) > 0 {
			t.Error("a disabled tool is listed")
		}
	}
	f.await(must(f.SetDisabled(f.ctx, "a", false)))
	f.want(h, "a", "a 4")
	if versions := must(f.Versions(f.ctx, "a")); len(versions) != 4 || !versions[3].Current || versions[0].Version != "1" || versions[0].Approvers[0] != "rita" {
		t.Errorf("got %+v", versions)
	}
}

func TestOnlyTheReviewersSignaturesCount(t *testing.T) {
	f := newFleet(t)
	reviewer := must(nkeys.CreateUser())
	trusting, policy := f.follow(host.Config{}), f.policy("reviewers: {rita: "+must(reviewer.PublicKey())+"}")
	strict := f.follow(host.Config{Policy: policy})
	if !trusting.TrustsUnsigned() || strict.TrustsUnsigned() {
		t.Error("the warning would go to the wrong worker")
	}
	for i, c := range []struct {
		key  nkeys.KeyPair
		want string
	}{{nil, "microvm"}, {must(nkeys.CreateUser()), "microvm"}, {reviewer, "wasm"}} {
		f.key = c.key
		f.release("a", fmt.Sprint(i))
		f.want(trusting, "a", fmt.Sprintf("a %d in wasm", i))
		f.want(strict, "a", fmt.Sprintf("a %d in %s", i, c.want))
	}

	// The policy's own revocation survives a rollback as well.
	digest := strict.List()[0].Digest
	f.release("a", "3")
	if err := os.WriteFile(policy, []byte("revoked: {digests: ["+digest+"]}"), 0o600); err != nil || strict.Reload(f.ctx) != nil {
		t.Fatal(err)
	}
	f.await(must(f.Rollback(f.ctx, "a", "")))
	f.want(strict, "a", "the policy revokes")
}

func TestRevocationSurvivesAllThatAPublisherCanWrite(t *testing.T) {
	f := newFleet(t)
	h := f.follow(host.Config{})
	bucket := must(f.js.KeyValue(f.ctx, "tools_registry"))
	f.release("a", "1")
	f.release("a", "2")
	headOf2 := must(bucket.Get(f.ctx, "live.tool.a")).Value()
	f.await(must(f.Revoke(f.ctx, "a", "")))
	f.want(h, "a", "version 2 of \"a\" was revoked")
	_, err := f.tryPublish(registry.Options{})
	f.wantError(err, "revoked")

	f.release("a", "3")
	_, err = f.Rollback(f.ctx, "a", "2")
	f.wantError(err, "revoked")
	f.await(must(f.Rollback(f.ctx, "a", "")))
	f.want(h, "a", "a 1")

	for key := range must(bucket.ListKeysFiltered(f.ctx, "live.revoked.>")).Keys() {
		if err := bucket.Delete(f.ctx, key); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := f.js.PublishMsg(f.ctx, &nats.Msg{Subject: "$KV.tools_registry.x", Header: nats.Header{"Nats-Rollup": {"all"}}}); err == nil {
		t.Error("one message wiped the registry")
	}
	must(bucket.Put(f.ctx, "live.tool.a", headOf2))
	f.eventually(h, "a", "was revoked")
	f.want(f.follow(host.Config{}), "a", "was revoked")
}

func TestSwapFailsNoCallAndWaitsForNoLoad(t *testing.T) {
	f := newFleet(t)
	loading, proceed := make(chan struct{}, 1), make(chan struct{})
	h := f.follow(host.Config{Tiers: []tiers.Tier{&faketier.Tier{OnRun: answerWithCode, OnLoad: func(_ context.Context, tool *manifests.Tool) error {
		switch tool.Version {
		case "slow":
			loading <- struct{}{}
			<-proceed
		case "broken":
			return tiers.Errorf(tiers.Crashed, "it does not start")
		}
		return nil
	}}}})
	f.release("a", "1")
	f.release("b", "1")
	var calls sync.WaitGroup
	calling, stop := context.WithCancel(f.ctx)
	calls.Go(func() {
		for ; calling.Err() == nil && !t.Failed(); time.Sleep(100 * time.Microsecond) {
			f.want(h, "a", " in wasm")
		}
	})
	defer calls.Wait()
	defer stop()

	f.write("a", "slow", "")
	f.approve()
	changes := must(f.tryPublish(registry.Options{}))
	<-loading
	f.want(h, "a", "a 1")
	f.await(must(f.SetDisabled(f.ctx, "b", true)))
	f.want(h, "b", "disabled")
	close(proceed)
	f.await(changes...)
	f.want(h, "a", "a slow")

	if problem := f.release("a", "broken")[0].Problems["a"]; !strings.Contains(problem, "does not start") {
		t.Errorf("got problem %q", problem)
	}
	f.want(h, "a", "a slow")

	// The version that is held on to can be revoked too.
	stop()
	calls.Wait()
	f.await(must(f.Revoke(f.ctx, "a", "slow")))
	if got := f.outcome(h, "a"); strings.Contains(got, "in wasm") {
		t.Errorf("got %s", got)
	}
}

func TestOldVersionEndsWhenTheNewNeedsAnotherTier(t *testing.T) {
	f := newFleet(t)
	h := f.follow(host.Config{Tiers: []tiers.Tier{&faketier.Tier{OnRun: answerWithCode}}})
	f.release("a", "1")
	f.write("a", "2", "tier: gvisor")
	f.approve()
	if report := f.await(must(f.tryPublish(registry.Options{}))...)[0]; len(report.Problems) > 0 || !strings.Contains(report.Notes["a"], "gvisor") {
		t.Errorf("got %+v", report)
	}
	f.want(h, "a", "tier_unavailable")
}

func TestFolderAndImageArriveAsTheyWere(t *testing.T) {
	f := newFleet(t)
	f.write("a", "1", "input_schema: schemas/in.json\nrun: {command: [./main], image: rootfs}")
	f.write("b", "1", "input_schema: in.yaml")
	for name, text := range map[string]string{"a/schemas/in.json": "\ufeff{}\r\n", "a/lib/語 x": "", "a/rootfs/bin/sh": "sh", "a/main": "m", "b/in.yaml": "type: object", "b/source.go": ""} {
		f.writeFile(name, []byte(text))
	}
	folder := filepath.Join(f.dir, "a")
	if err := errors.Join(os.Chmod(folder+"/main", 0o755), os.Symlink("/bin/sh", folder+"/rootfs/sh"), os.Mkdir(folder+"/rootfs/tmp", 0o755)); err != nil {
		t.Fatal(err)
	}
	f.approve()
	must(f.tryPublish(registry.Options{}))
	want := must(manifests.ReadTool(folder))
	h := f.follow(host.Config{Tiers: []tiers.Tier{&faketier.Tier{At: manifests.GVisor, OnLoad: func(_ context.Context, got *manifests.Tool) error {
		if got.Name == "a" && (!reflect.DeepEqual(got.Folder, want.Folder) || must(imageref.Digest(filepath.Dir(got.Path), "rootfs")) != want.ImageDigest) {
			t.Errorf("got %+v", got)
		}
		return nil
	}}}})
	f.want(h, "a", "in gvisor")
	f.want(h, "b", "in gvisor")
}

func TestManyToolsLoadOnDemandWithinTheBudget(t *testing.T) {
	const tools, budget = 60, 4 << 20
	f := newFleet(t)
	for i := range tools {
		f.write(fmt.Sprint("t", i), "1", "")
	}
	f.approve()
	must(f.tryPublish(registry.Options{}))
	var hotLoads, most atomic.Int64
	held, proceed := make(chan struct{}, 1), make(chan struct{})
	tier := &faketier.Tier{OnRun: answerWithCode}
	tier.OnLoad = func(_ context.Context, tool *manifests.Tool) error {
		most.Store(max(most.Load(), tier.Open.Load()))
		if tool.Name == "t0" {
			hotLoads.Add(1)
		} else if tool.Name == "t1" && len(held) == 0 {
			held <- struct{}{}
			<-proceed
		}
		return nil
	}
	h := f.follow(host.Config{Tiers: []tiers.Tier{tier}, ToolMemory: budget, Capacity: host.Capacity{Running: 1, Wait: patience}})
	if len(h.List()) != tools || tier.Loads.Load() != 0 {
		t.Fatalf("%d tools are listed after %d loads", len(h.List()), tier.Loads.Load())
	}

	// A call that waits for its tool leaves the one slot free.
	var calls sync.WaitGroup
	calls.Go(func() { f.want(h, "t1", "t1 1") })
	for len(held) == 0 {
		time.Sleep(time.Millisecond)
	}
	f.want(h, "t0", "t0 1")
	close(proceed)
	calls.Wait()

	for i := range tools {
		f.want(h, fmt.Sprint("t", i), fmt.Sprintf("t%d 1", i))
		f.want(h, "t0", "t0 1")
	}
	if hotLoads.Load() != 1 {
		t.Errorf("the hot tool was loaded %d times", hotLoads.Load())
	}
	for caller := range 30 {
		calls.Go(func() {
			for i := range 40 {
				name := fmt.Sprint("t", (caller*7+i*i)%tools)
				f.want(h, name, name+" 1")
			}
		})
	}
	calls.Wait()
	// Seven fit, and four more may be loading.
	if loaded, _ := h.Resident(); most.Load() > 7+4+4 || loaded > 7+4 {
		t.Errorf("%d were loaded at once, and %d are now", most.Load(), loaded)
	}
}
