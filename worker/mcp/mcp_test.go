package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/worker/client"
)

func TestResults(t *testing.T) {
	tools := []string{
		"name: capped\ninput_schema: {properties: {n: {maximum: 9007199254740992}}}\noutput_schema: {type: object, required: [n]}",
		"name: array\ninput_schema: {type: array}\noutput_schema: {type: array}",
		"name: files\nfiles: {out: true}",
	}
	eachWay(t, tools, func(t *testing.T, _ *rig, p *peer) {
		has(t, p.ask("tools/list", `{}`), `"maximum":9007199254740992`, `"cacheScope":"private"`, `"mime_type"`, "!changed")
		has(t, p.call("echo", `{"n":9007199254740993}`),
			`"structuredContent":{"n":9007199254740993}`, `"text":"{\"n\":9007199254740993}"`, `"tier":"wasm"`, "!isError")
		has(t, p.call("echo", `null`), `"structuredContent":{}`)
		has(t, p.call("capped", `{"n":9007199254740993}`), `"isError":true`, `invalid_input: `, `$.n`, "!structuredContent")
		has(t, p.call("capped", `{}`), `"isError":true`, `"error":"invalid_output"`, "!structuredContent")
		has(t, p.call("array", `{"input":[1]}`), `"structuredContent":{"result":[1]}`)
		has(t, p.call("array", `{}`), `"isError":true`, `lacks the argument \"input\"`)
		has(t, p.call("ech", `{}`), `"code":-32602`, `did you mean \"echo\"`)
		has(t, p.call("echo.bob", `{}`), `"code":-32602`)
		has(t, p.call("files", `{}`),
			`"structuredContent":{"n":1,"files":[{"name":"a b/plot.png","mime_type":"image/png","size":9},`, "!base64",
			`{"type":"image","mimeType":"image/png","data":"iVBORw0KGgoA"}`, `{"type":"audio","mimeType":"audio/wav"`,
			`/empty.txt","mimeType":"text/plain","blob":""`, `/fake%23.png","mimeType":"application/octet-stream","blob":"//4A"`,
			`"mimeType":"text/csv","text":"BM,b\n1,2\n"`)
		if p.isCurrent() {
			has(t, p.call("echo", `{}`), `"resultType":"complete"`)
		}
	})
}

func TestOlderRevisions(t *testing.T) {
	s := newRig(t, "", "name: files\nfiles: {out: true}").local(Config{})
	url := serveHTTP(t, s, "")
	for revision, audio := range map[string]string{"2024-11-05": `!"type":"audio"`, "2025-03-26": `"type":"audio"`, "2025-06-18": `"type":"audio"`} {
		for _, p := range []*peer{overStdio(t, s, revision), overHTTP(t, url, "", revision)} {
			has(t, p.call("files", `{}`), "audio/wav", audio)
		}
	}
	unannounced := newPeer(t, "")
	unannounced.url = url
	has(t, unannounced.call("echo", `{"a":1}`), `"structuredContent":{"a":1}`)
}

func TestAnnotationsFollowTheGrants(t *testing.T) {
	egress := "\ngrants: {egress: [{host: api.example.com, methods: [%s]}]}"
	r := newRig(t, "",
		"name: reads"+fmt.Sprintf(egress, "GET"), "name: writes"+fmt.Sprintf(egress, "GET, POST"),
		"name: puts\nidempotent: true"+fmt.Sprintf(egress, "PUT"))
	var reply struct {
		Result struct {
			Tools []struct {
				Name        string
				Annotations json.RawMessage
			}
		}
	}
	if err := json.Unmarshal([]byte(overStdio(t, r.gateway(Config{}, nil), firstStateless).ask("tools/list", `{}`)), &reply); err != nil {
		t.Fatal(err)
	}
	got := ""
	for _, tool := range reply.Result.Tools {
		got += tool.Name + string(tool.Annotations)
	}
	has(t, got,
		`echo{"destructiveHint":false,"idempotentHint":true,"openWorldHint":false,"readOnlyHint":true}`,
		`reads{"destructiveHint":false,"idempotentHint":false,"openWorldHint":true,"readOnlyHint":true}`,
		`puts{"destructiveHint":true,"idempotentHint":true,"openWorldHint":true,"readOnlyHint":false}`,
		`writes{"destructiveHint":true,"idempotentHint":false,"openWorldHint":true,"readOnlyHint":false}`)
}

func TestOneOddToolSparesTheList(t *testing.T) {
	definitions, notes, err := Definitions("anthropic", []client.Tool{
		{Name: "text.hash"},
		{Name: strings.Repeat("n", 65)},
		{Name: "deep", InputSchema: []byte(strings.Repeat(`{"not":`, 200) + "{}" + strings.Repeat("}", 200))},
		{Name: "refused", Refusal: "it is revoked"},
		{Name: "good"},
	})
	text, _ := json.Marshal(definitions)
	if want := `[{"name":"good","description":"good","input_schema":{"type":"object","properties":{}}}]`; err != nil || string(text) != want || len(notes) != 4 {
		t.Errorf("got %s, %q, %v", text, notes, err)
	}
}

func TestCancellationStopsTheTool(t *testing.T) {
	eachWay(t, nil, func(t *testing.T, r *rig, p *peer) {
		if p.url != "" {
			p.start("tools/call", `{"name":"slow"}`)
			receive(t, r.started, "the tool to start")
			p.drop()
			receive(t, r.stopped, "a dropped request to stop the tool")
		}
		if p.url == "" || !p.isCurrent() {
			id := p.start("tools/call", `{"name":"slow"}`)
			receive(t, r.started, "the tool to start")
			p.write(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, id))
			receive(t, r.stopped, "the notification to stop the tool")
		}
		has(t, p.call("echo", `{}`), "structuredContent")
		if p.url == "" {
			p.stdin.Close()
			has(t, strings.Join(p.notes, "")+p.next(), "EOF", "!cancelled")
		}
	})
}

// TestALongCall shows that no hop has a timeout of its own below the tool's.
func TestALongCall(t *testing.T) {
	if os.Getenv("TOOLHOST_LONG_TESTS") == "" {
		t.Skip("it takes 130 seconds; set TOOLHOST_LONG_TESTS=1")
	}
	r := newRig(t, "")
	s := r.gateway(Config{}, nil)
	url := serveHTTP(t, s, "")
	peers := []*peer{overStdio(t, s, firstStateless), overHTTP(t, url, "", "2025-11-25"), overHTTP(t, url, "", firstStateless)}
	for _, p := range peers {
		p.start("tools/call", `{"name":"slow"}`)
	}
	time.Sleep(130 * time.Second)
	close(r.release)
	for _, p := range peers {
		has(t, p.next(), "structuredContent")
	}
}

func TestAToolCanBeCalledBeforeItIsListed(t *testing.T) {
	r := newRig(t, "")
	s := New(r.host, Config{Poll: 2 * time.Second})
	defer s.Close()
	p := overStdio(t, s, firstStateless)
	p.ask("tools/list", `{}`)
	r.add("name: array\ninput_schema: {type: array}")
	time.Sleep(s.viewFor("").current.Load().pause / 10)
	has(t, p.call("array", `{"input":[1]}`), `"structuredContent":{"result":[1]}`)
}

func TestProgressAndLogs(t *testing.T) {
	eachWay(t, []string{"name: chatty"}, func(t *testing.T, _ *rig, p *peer) {
		if p.call("chatty", `{}`); len(p.notes) > 0 {
			t.Errorf("nothing was asked for, and there came %.500q", p.notes)
		}
		began := time.Now()
		p.ask("tools/call", `{"name":"chatty","_meta":{"progressToken":"p"}}`)
		if most := maxReports * int(2+time.Since(began)/relayPause); len(p.notes) > most {
			t.Errorf("%d reports, want at most %d", len(p.notes), most)
		}
		last := 0.0
		for _, note := range p.notes {
			var n struct{ Params struct{ Progress float64 } }
			if err := json.Unmarshal([]byte(note), &n); err != nil || n.Params.Progress <= last {
				t.Errorf("after %v came %s", last, note)
			}
			last = n.Params.Progress
		}
		if last != 100_000 {
			t.Errorf("the last report was %v", last)
		}
		if p.isCurrent() {
			p.ask("tools/call", `{"name":"chatty","_meta":{"io.modelcontextprotocol/logLevel":"info"}}`)
		} else {
			p.ask("logging/setLevel", `{"level":"info"}`)
			p.call("chatty", `{}`)
		}
		has(t, strings.Join(p.notes, ""), `"data":"a line"`, `"logger":"chatty"`, "!progress")
	})
}

func TestChangesToTheListPassThrough(t *testing.T) {
	eachWay(t, nil, func(t *testing.T, r *rig, p *peer) {
		has(t, p.ask("tools/list", `{}`), "!added")
		if p.isCurrent() {
			p.start("subscriptions/listen", `{"notifications":{"toolsListChanged":true}}`)
			has(t, p.next(), "acknowledged")
		} else if p.url != "" {
			p.write("")
		}
		r.add("name: added")
		has(t, p.next(), "notifications/tools/list_changed")
		has(t, p.ask("tools/list", `{}`), `"name":"added"`)
	})
}

func TestListsAndCallsWaitForTheFirstLoad(t *testing.T) {
	r, ready := newRig(t, ""), make(chan struct{})
	p := overStdio(t, r.local(Config{Ready: ready}), "2025-11-25")
	p.start("tools/list", `{}`)
	p.start("tools/call", `{"name":"late"}`)
	if p.ask("ping", `{}`); len(p.notes) > 0 {
		t.Errorf("before the load came %q", p.notes)
	}
	r.add("name: late")
	close(ready)
	has(t, p.next()+p.next(), `"name":"late"`, `"structuredContent":{}`)
}

func TestATierCanOnlyBeRaised(t *testing.T) {
	r := newRig(t, "")
	withMeta := func(p *peer, meta string) string { return p.ask("tools/call", `{"name":"echo","_meta":{`+meta+`}}`) }
	p := overStdio(t, r.local(Config{}), firstStateless)
	has(t, withMeta(p, `"toolhost/min-tier":"gvisor","traceparent":"00-1-2-01"`), `"tier":"gvisor"`)
	if req := <-r.calls; req.TraceParent != "00-1-2-01" {
		t.Errorf("the host got %+v", req)
	}
	has(t, withMeta(p, `"toolhost/min-tier":"microvm"`), "tier_unavailable", "safe to send again", "!structuredContent")
	has(t, withMeta(p, `"toolhost/min-tier":3`), "invalid_input")
	has(t, withMeta(p, `"toolhost/mintier":"gvisor"`), "invalid_input")
	has(t, withMeta(p, `"toolhost/caller":"bob"`), "invalid_input")
	has(t, withMeta(overStdio(t, r.local(Config{MinTier: manifests.GVisor}), firstStateless), `"toolhost/min-tier":"wasm"`), `"tier":"gvisor"`)
}

func statusOf(t *testing.T, req *http.Request) int {
	t.Helper()
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

const ping = `{"jsonrpc":"2.0","id":99,"method":"ping"}`

func TestATokenNamesTheCaller(t *testing.T) {
	const policy = "callers: {alice: {tools: [echo, slow]}, bob: {tools: [slow]}}"
	const tokens = "callers: {alice: the-token-of-alice, bob: the-token-of-bob, eve: the-token-of-eve}"
	for name, open := range map[string]func(*rig) *Server{
		"folder":  func(r *rig) *Server { return r.local(Config{}) },
		"gateway": func(r *rig) *Server { return r.gateway(Config{}, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, policy)
			url := serveHTTP(t, open(r), tokens)
			alice, bob := overHTTP(t, url, "the-token-of-alice", "2025-11-25"), overHTTP(t, url, "the-token-of-bob", "2025-11-25")
			has(t, alice.call("echo", `{}`), "structuredContent")
			if req := <-r.calls; req.Caller != "alice" {
				t.Errorf("the host was told %q", req.Caller)
			}
			has(t, alice.ask("tools/list", `{}`), `"name":"echo"`)
			has(t, bob.ask("tools/list", `{}`), `"name":"slow"`, `!"name":"echo"`)
			has(t, bob.call("echo", `{}`), "denied")
			has(t, overHTTP(t, url, "the-token-of-eve", firstStateless).ask("tools/list", `{}`), "denied", `!"tools"`)

			for _, c := range []struct {
				header, value string
				status        int
			}{
				{"Origin", url, 200},
				{"Origin", "https://example.com", 403},
				{"Authorization", "", 401},
				{"Authorization", "Bearer the-token-of-bob", 404}, // with alice's session
			} {
				req := alice.request(t.Context(), "POST", ping)
				if req.Header.Set(c.header, c.value); statusOf(t, req) != c.status {
					t.Errorf("%s: %q did not get %d", c.header, c.value, c.status)
				}
			}
		})
	}
}

func TestAGatewayReportsWhatNATSForbids(t *testing.T) {
	r := newRig(t, "")
	s := r.gateway(Config{Caller: "alice"}, &server.Options{Users: []*server.User{
		{Username: "worker", Password: "x"},
		{Username: "gateway", Password: "x", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Allow: []string{"tools.list.alice", "tools.call.echo.alice"}},
		}},
	}})
	p := overStdio(t, s, firstStateless)
	has(t, p.call("slow", `{}`), "denied", "tools.call.slow.alice")
	has(t, p.call("echo", `{}`), "structuredContent")
}

func TestSessionsAreBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("it opens a thousand sessions")
	}
	url := serveHTTP(t, newRig(t, "").local(Config{}), "")
	active, idle, other := overHTTP(t, url, "", "2025-11-25"), overHTTP(t, url, "", "2025-11-25"), newPeer(t, "2025-11-25")
	other.url = url
	// A handshake is answered before it is counted, so the order of sessions opened together is not certain.
	for i := range maxSessions + 50 {
		if i%100 == 0 {
			active.ask("ping", `{}`)
		}
		statusOf(t, other.request(t.Context(), "POST", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}`))
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for statusOf(t, idle.request(ctx, "POST", ping)) != http.StatusNotFound {
		time.Sleep(time.Millisecond)
	}
	has(t, active.call("echo", `{}`), "structuredContent")
}

func TestAnOversizeRequestIsRefused(t *testing.T) {
	p := overHTTP(t, serveHTTP(t, newRig(t, "").local(Config{MaxMessage: 4096}), ""), "", "2025-11-25")
	for _, length := range []int64{5000, -1} {
		req := p.request(t.Context(), "POST", ping+strings.Repeat(" ", 5000-len(ping)))
		if req.ContentLength = length; statusOf(t, req) != http.StatusRequestEntityTooLarge {
			t.Errorf("with the length %d, it was not refused", length)
		}
	}
}
