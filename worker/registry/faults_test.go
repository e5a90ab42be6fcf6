package registry_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/natsserver"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/worker/registry"
)

// bulky returns a module of many chunks.
func bulky(seed byte, text string) []byte {
	noise := make([]byte, 600<<10)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(noise)
	return module(string(noise) + "|" + text)
}

// editHead rewrites the current version in a tool's record, as any publisher could.
func (f *fleet) editHead(name string, edit func(head, current map[string]any)) {
	bucket := must(f.js.KeyValue(f.ctx, "tools_registry"))
	var head map[string]any
	if err := json.Unmarshal(must(bucket.Get(f.ctx, "live.tool."+name)).Value(), &head); err != nil {
		f.Fatal(err)
	}
	edit(head, head["current"].(map[string]any))
	must(bucket.Put(f.ctx, "live.tool."+name, must(json.Marshal(head))))
}

func (f *fleet) partsOf(name string) (parts []any) {
	f.editHead(name, func(_, current map[string]any) { parts = current["parts"].([]any) })
	return parts
}

func TestOnlyThePinnedCodeIsLoaded(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(f *fleet, code string)
		want   string
	}{
		"another tool's code under the approval": {func(f *fleet, _ string) {
			other := f.partsOf("other")
			f.editHead("a", func(_, current map[string]any) { current["parts"].([]any)[1] = other[1] })
		}, "not what its record pins"},
		"other bytes under the digest": {func(f *fleet, code string) {
			must(must(f.js.ObjectStore(f.ctx, "tools_code")).PutString(f.ctx, code, "other"))
		}, "does not match its digest"},
		"a chunk gone": {func(f *fleet, code string) {
			info := must(must(f.js.ObjectStore(f.ctx, "tools_code")).GetInfo(f.ctx, code))
			if err := must(f.js.Stream(f.ctx, "OBJ_tools_code")).Purge(f.ctx, jetstream.WithPurgeSubject("$O.tools_code.C."+info.NUID), jetstream.WithPurgeKeep(2)); err != nil {
				f.Fatal(err)
			}
		}, "only part of its code"},
		"the object gone": {func(f *fleet, code string) {
			if err := must(f.js.ObjectStore(f.ctx, "tools_code")).Delete(f.ctx, code); err != nil {
				f.Fatal(err)
			}
		}, "lacks its code"},
		"an edited approval": {func(f *fleet, _ string) {
			f.editHead("a", func(_, current map[string]any) {
				current["approval"] = strings.Replace(current["approval"].(string), "64 MiB", "65 MiB", 1)
			})
		}, "damaged"},
		"a record that is not JSON": {func(f *fleet, _ string) {
			must(must(f.js.KeyValue(f.ctx, "tools_registry")).PutString(f.ctx, "live.tool.a", "{"))
		}, "cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.release("other", "1")
			f.write("a", "1", "")
			f.writeFile("a/tool.wasm", bulky(0, "a 1"))
			f.approve()
			must(f.tryPublish(registry.Options{}))
			running := f.follow(host.Config{})
			c.damage(f, f.partsOf("a")[1].(string))
			fresh := f.follow(host.Config{})
			f.want(fresh, "a", c.want)
			f.want(fresh, "other", "other 1")
			f.want(running, "a", "a 1 in wasm")

			f.await(must(f.tryPublish(registry.Options{}))...)
			f.want(fresh, "a", "a 1 in wasm")
		})
	}
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	f := newFleet(t)
	f.release("a", "1")
	f.editHead("a", func(head, _ map[string]any) { head["format"] = 2 })
	f.want(f.follow(host.Config{}), "a", "upgrade toolhost")
	_, err := f.tryPublish(registry.Options{})
	f.wantError(err, "upgrade toolhost")
}

func TestDamagedCacheIsFetchedAgain(t *testing.T) {
	f, cache := newFleet(t), t.TempDir()
	f.release("a", "1")
	f.followWith(host.Config{}, cache)
	if err := os.WriteFile(must(filepath.Glob(cache + "/*/tool.wasm"))[0], module("|planted"), 0o600); err != nil {
		t.Fatal(err)
	}
	f.want(f.followWith(host.Config{}, cache), "a", "a 1")
}

// Half of the publishers upload the same code, and all want the same version.
func TestConcurrentPublishers(t *testing.T) {
	t.Parallel()
	url := natstest.Start(t, &server.Options{MaxPayload: 64 << 10}).ClientURL()
	var all sync.WaitGroup
	var won atomic.Int64
	for i := range 20 {
		f, name := fleetAt(t, url), fmt.Sprint("t", i)
		f.write(name, "1", "")
		f.writeFile(name+"/tool.wasm", bulky(byte(i%2*i), "whole"))
		f.write("contested", "1", "description: by "+name)
		f.approve()
		all.Go(func() {
			if _, err := f.tryPublish(registry.Options{Tools: []string{name}}); err != nil {
				t.Error(err)
			}
			if _, err := f.tryPublish(registry.Options{Tools: []string{"contested"}}); err == nil {
				won.Add(1)
			} else {
				f.wantError(err, "versions never change")
			}
		})
	}
	all.Wait()
	f := fleetAt(t, url)
	h := f.follow(host.Config{})
	for i := range 20 {
		f.want(h, fmt.Sprint("t", i), "whole in wasm")
	}
	if won.Load() != 1 {
		t.Errorf("%d publishers got one version", won.Load())
	}
}

func TestFullStoreFailsLoudly(t *testing.T) {
	f := newFleet(t)
	h := f.follow(host.Config{})
	f.release("a", "1")
	config := must(f.js.Stream(f.ctx, "OBJ_tools_code")).CachedInfo().Config
	config.MaxBytes = 300 << 10
	must(f.js.UpdateStream(f.ctx, config))
	f.write("a", "2", "")
	f.writeFile("a/tool.wasm", bulky(0, "a 2"))
	f.approve()
	_, err := f.tryPublish(registry.Options{})
	f.wantError(err, "has room")
	f.want(h, "a", "a 1")

	config.MaxBytes = -1
	must(f.js.UpdateStream(f.ctx, config))
	f.await(must(f.tryPublish(registry.Options{}))...)
	f.want(h, "a", "a 2")
}

func TestRecordTooLargeForTheServer(t *testing.T) {
	t.Parallel()
	f := fleetAt(t, natstest.Start(t, &server.Options{MaxPayload: 16 << 10}).ClientURL())
	f.write("a", "1", "description: "+string(bytes.Repeat([]byte("x"), 20<<10)))
	_, err := f.tryPublish(registry.Options{Unapproved: true})
	f.wantError(err, "max_payload")
}

func TestServerWithoutJetStream(t *testing.T) {
	_, err := registry.Open(t.Context(), natstest.Connect(t, natstest.StartCore(t, nil).ClientURL()), "")
	if err == nil || !strings.Contains(err.Error(), "needs JetStream") {
		t.Errorf("got %v", err)
	}
}

func TestFollowerOutlastsItsServerAndItsBucket(t *testing.T) {
	t.Parallel()
	options := &server.Options{StoreDir: t.TempDir()}
	first := natstest.Start(t, options)
	f := fleetAt(t, first.ClientURL())
	options.Port = first.Addr().(*net.TCPAddr).Port
	h := f.follow(host.Config{})
	f.release("a", "1")
	natsserver.Stop(first)
	f.want(h, "a", "a 1")

	natstest.Start(t, options)
	f.Registry = must(registry.Open(f.ctx, f.conn, ""))
	f.release("a", "2")
	f.want(h, "a", "a 2")

	if err := f.js.DeleteKeyValue(f.ctx, "tools_registry"); err != nil {
		t.Fatal(err)
	}
	f.Registry = must(registry.Open(f.ctx, f.conn, ""))
	f.release("b", "1")
	f.eventually(h, "b", "b 1")
	f.eventually(h, "a", "unknown_tool")
}

func TestRegistryOutlastsItsLeader(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for elections")
	}
	t.Parallel()
	nodes := natstest.Cluster(t)
	f := fleetAt(t, nodes[0].ClientURL())
	h := f.follow(host.Config{})
	f.release("a", "1")
	info := must(f.js.Stream(f.ctx, "KV_tools_registry")).CachedInfo()
	if info.Config.Replicas != 3 {
		t.Errorf("it has %d replicas", info.Config.Replicas)
	}
	for _, node := range nodes {
		if node.Name() == info.Cluster.Leader {
			natsserver.Stop(node)
		}
	}
	f.want(h, "a", "a 1")
	f.write("a", "2", "")
	f.approve()
	must(f.tryPublish(registry.Options{}))
	f.eventually(h, "a", "a 2")
}
