package registry_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/internal/review/reviewtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/registry"
)

// patience is only ever used up by a test that fails.
const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A fleet is a registry, an author's folder, and the hosts that follow.
type fleet struct {
	*testing.T
	*registry.Registry
	ctx  context.Context
	conn *nats.Conn
	js   jetstream.JetStream
	dir  string
	// key signs approvals, unless it is nil.
	key     nkeys.KeyPair
	workers int
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	return fleetAt(t, natstest.Start(t, nil).ClientURL())
}

func fleetAt(t *testing.T, url string) *fleet {
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	conn := natstest.Connect(t, url, nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	return &fleet{T: t, Registry: must(registry.Open(ctx, conn, "")), ctx: ctx, conn: conn, js: must(jetstream.New(conn)), dir: t.TempDir()}
}

// module returns a valid module that ends in text.
func module(text string) []byte {
	section := "\x01x" + text
	size := len(section)
	return fmt.Appendf(nil, "\x00asm\x01\x00\x00\x00\x00%s%s", []byte{byte(size | 128), byte(size>>7 | 128), byte(size>>14 | 128), byte(size >> 21)}, section)
}

// write makes a version of a tool whose code ends in its name and version.
func (f *fleet) write(name, version, more string) {
	faketier.WriteTool(f, f.dir, name, fmt.Sprintf("name: %s\nversion: %s\n%s", name, version, more))
	f.writeFile(name+"/tool.wasm", module("|"+name+" "+version))
}

func (f *fleet) writeFile(name string, data []byte) {
	path := filepath.Join(f.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		f.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) approve() { reviewtest.Approve(f, f.dir, f.key) }

func (f *fleet) tryPublish(options registry.Options) ([]registry.Change, error) {
	batch, err := registry.Gather(f.dir, options)
	if err != nil {
		return nil, err
	}
	return f.Publish(f.ctx, batch)
}

// release writes, approves and publishes a version, and returns what the workers made of it.
func (f *fleet) release(name, version string) []registry.Report {
	f.write(name, version, "")
	f.approve()
	return f.await(must(f.tryPublish(registry.Options{Tools: []string{name}}))...)
}

func (f *fleet) await(changes ...registry.Change) []registry.Report {
	for {
		if reports := must(f.Await(f.ctx, changes)); len(reports) >= f.workers {
			return reports
		}
	}
}

// answerWithCode is a tier's OnRun that answers with the end of the tool's module.
func answerWithCode(_ context.Context, tool *manifests.Tool, _ tiers.Call) (tiers.Result, error) {
	code := string(tool.Module)
	return tiers.Result{Output: fmt.Appendf(nil, "%q", code[strings.LastIndex(code, "|")+1:])}, nil
}

// follow starts a host that has every tier, unless config names some.
func (f *fleet) follow(config host.Config) *host.Host {
	return f.followWith(config, f.TempDir())
}

func (f *fleet) followWith(config host.Config, cache string) *host.Host {
	if config.Tiers == nil {
		for _, level := range []manifests.Tier{manifests.Wasm, manifests.GVisor, manifests.MicroVM} {
			config.Tiers = append(config.Tiers, &faketier.Tier{At: level, OnRun: answerWithCode})
		}
	}
	h := must(host.New(config))
	follower := must(f.Follow(f.ctx, h, registry.FollowConfig{Cache: cache}))
	f.workers++
	f.Cleanup(func() {
		follower.Stop()
		_ = h.Close()
		for _, tier := range config.Tiers {
			if open := tier.(*faketier.Tier).Open.Load(); open != 0 {
				f.Errorf("%d runners were left open", open)
			}
		}
	})
	return h
}

func (f *fleet) policy(text string) string {
	path := filepath.Join(f.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		f.Fatal(err)
	}
	return path
}

// outcome is "<name> <version> in <tier>" as the code that ran says it, or the error.
func (f *fleet) outcome(h *host.Host, name string) string {
	result, err := h.Call(f.ctx, host.Request{Tool: name})
	if err != nil {
		return err.Error()
	}
	return strings.Trim(string(result.Output), `"`) + " in " + result.Tier.String()
}

func (f *fleet) want(h *host.Host, name, part string) {
	f.Helper()
	if got := f.outcome(h, name); !strings.Contains(got, part) {
		f.Errorf("got %q, want %q", got, part)
	}
}

func (f *fleet) eventually(h *host.Host, name, part string) {
	f.Helper()
	for deadline := time.Now().Add(patience); !strings.Contains(f.outcome(h, name), part); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("got %q, want %q", f.outcome(h, name), part)
		}
	}
}

func (f *fleet) wantError(err error, part string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		f.Errorf("got %v, want %q", err, part)
	}
}
