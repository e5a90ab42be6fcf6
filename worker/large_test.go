package worker_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker"
	"github.com/toolhost/toolhost/worker/client"
)

func TestOversizeMessagesGoUnnoticed(t *testing.T) {
	for _, limit := range []int{64 << 10, 1 << 20} {
		conn := serve(t, &server.Options{MaxPayload: int32(limit)}, host.Config{MaxInput: 3 << 20})
		c := newClient(t, conn, client.Config{Caller: "alice"})
		sizes := []int{400_000, limit - 1, limit, 2 * limit}
		for short := 2; short < 600; short += 53 { // where the headers decide
			sizes = append(sizes, limit-short)
		}
		for _, size := range sizes {
			input := []byte(`"` + strings.Repeat("<", size-2) + `"`)
			if result, err := c.Call(t.Context(), client.Request{Tool: "quick", Input: input}); err != nil || !bytes.Equal(result.Output, input) || result.Tier != manifests.Wasm {
				t.Errorf("%d bytes on a server of %d: got %d, %v", size, limit, len(result.Output), err)
			}
		}
		if _, err := c.Call(t.Context(), client.Request{Tool: "quick", Input: make([]byte, 3<<20+1)}); !errors.Is(err, tiers.TooLarge) || !strings.Contains(err.Error(), "3 MiB") {
			t.Errorf("past the host's ceiling: %v", err)
		}
		js, _ := jetstream.New(conn)
		eventually(t, "the store to be emptied", func() bool {
			s, err := js.Stream(t.Context(), "OBJ_tools_objects")
			return err == nil && s.CachedInfo().State.Msgs == 0
		})
	}
}

func TestPlainClientUsesTheStore(t *testing.T) {
	conn := serve(t, nil, host.Config{})
	var object struct{ Ref string }
	if err := json.Unmarshal(request(t, conn, "tools.object.put", `"stored"`, nil).Data, &object); err != nil {
		t.Fatal(err)
	}
	byRef := nats.Header{"toolhost-input-ref": {object.Ref}}
	for _, reply := range []*nats.Msg{request(t, conn, "tools.object.get", object.Ref+"\n", nil), request(t, conn, "tools.call.quick", "", byRef)} {
		if string(reply.Data) != `"stored"` {
			t.Errorf("got %s", reply.Data)
		}
	}
	wantFailure(t, request(t, conn, "tools.call.quick", "1", byRef), 400, "invalid_input", "send one")
	wantFailure(t, request(t, conn, "tools.call.quick.bob", "", byRef), 400, "invalid_input", "another caller's")
	wantFailure(t, request(t, conn, "tools.call.quick", "", nats.Header{"Toolhost-Accept": {"file-ref"}}), 400, "invalid_input", `"file-refs"`)
}

func TestOneToolsFileIsTheNextOnesInput(t *testing.T) {
	dir := t.TempDir()
	faketier.WriteTool(t, dir, "double", "name: double\nfiles: {in: [data], out: true}")
	h, err := host.New(host.Config{TrustManifests: true, MaxFiles: 8 << 20, Tiers: []tiers.Tier{&faketier.Tier{At: manifests.GVisor,
		OnRun: func(_ context.Context, _ *manifests.Tool, call tiers.Call) (tiers.Result, error) {
			in := call.Files[0]
			return tiers.Result{Output: []byte("{}"), Files: []tiers.File{{Name: "x" + in.Name, Data: bytes.Repeat(in.Data, 2)}}}, nil
		}}}})
	if err != nil || h.Load(t.Context(), dir) != nil {
		t.Fatal("cannot load the tool", err)
	}
	defer h.Close()
	conn := natstest.Connect(t, natstest.Start(t, nil).ClientURL())
	w, err := worker.Start(conn, h, worker.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Drain(t.Context()) //nolint:errcheck // every call has been answered

	alice := newClient(t, conn, client.Config{Caller: "alice"})
	double := func(c *client.Client, file []byte) ([]byte, error) {
		result, err := c.Call(t.Context(), client.Request{Tool: "double", Input: fmt.Appendf(nil, `{"data":%s}`, file), FileRefs: true})
		var output struct{ Files [1]json.RawMessage }
		_ = json.Unmarshal(result.Output, &output)
		return output.Files[0], err
	}
	data := bytes.Repeat([]byte("\x00\xffa"), 500_000)
	ref, err := alice.Put(t.Context(), data)
	file := fmt.Appendf(nil, `{"name":"a","ref":%q}`, ref)
	for i := 0; i < 2 && err == nil; i++ {
		file, err = double(alice, file)
	}
	var last struct{ Name, Ref string }
	if err != nil || json.Unmarshal(file, &last) != nil || last.Name != "xxa" {
		t.Fatalf("got %.200s, %v", file, err)
	}
	if got, err := alice.Get(t.Context(), last.Ref); err != nil || !bytes.Equal(got, bytes.Repeat(data, 4)) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	if _, err := double(newClient(t, conn, client.Config{Caller: "bob"}), file); !errors.Is(err, tiers.InvalidInput) {
		t.Errorf("with another's file: %v", err)
	}
	if ref, err = alice.Put(t.Context(), make([]byte, 8<<20+1)); err == nil {
		_, err = double(alice, fmt.Appendf(nil, `{"name":"a","ref":%q}`, ref))
	}
	if !errors.Is(err, tiers.TooLarge) || !strings.Contains(err.Error(), "the input's files") {
		t.Errorf("past the ceiling on files: %v", err)
	}
}
