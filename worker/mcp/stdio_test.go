package mcp

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func callWith(arguments string) string {
	return `"method":"tools/call","params":{"name":"echo","arguments":` + arguments + `}`
}

var badLines = []struct{ line, reply string }{
	{"hello", `"code":-32700`},
	{`{"jsonrpc":"2.0","id":7,"method":"ping"`, `"id":7`},
	{`{"id":"a","method":"ping"}`, `"id":"a"`},
	{`{"jsonrpc":"2.0","id":{},"method":"ping"}`, `"id":null`},
	{`{"jsonrpc":"2.0","id":7,"method":"tools/call"}`, `"error"`},
	{`{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":3}}`, `"code":-32602`},
	{`[]`, `"code":-32600`},
	{`null`, `"code":-32600`},
	{"\ufeff" + ping + "\r\n", `"result":{}`},
	{`{"jsonrpc":"2.0","id":7,` + callWith(strings.Repeat("[", 300)+strings.Repeat("]", 300)) + `}`, "too_large"},
	{`{` + callWith(strings.Repeat("[", 2000)+strings.Repeat("]", 2000)) + `,"jsonrpc":"2.0","id":7}`, `"id":7`},
	{`{"jsonrpc":"2.0","id":7,` + callWith(`{"id":8,"a":"`+strings.Repeat("x", 200_000)+`"}`) + `}`, `ceiling of 100 KiB; send less, or raise --max-message"},"id":7`},
	{`{` + callWith(`{"a":"`+strings.Repeat("x", 200_000)+`","id":8}`) + `,"jsonrpc":"2.0","id":7}`, `"id":7`},
	{`[` + ping + `,{"jsonrpc":"2.0","method":"notifications/progress","params":{}},3]`, `},{`},
}

func TestABadLineGetsAnAnswerAndTheSessionLives(t *testing.T) {
	p := overStdio(t, newRig(t, "").local(Config{MaxMessage: 100 << 10}), "2025-03-26")
	for _, c := range badLines {
		p.write(c.line)
		has(t, p.next(), c.reply)
		if has(t, p.call("echo", `{"a":1}`), `"structuredContent":{"a":1}`); len(p.notes) > 0 {
			t.Errorf("%.80s also got %q", c.line, p.notes)
		}
	}
}

func TestTheEndOfInput(t *testing.T) {
	r := newRig(t, "")
	s := r.local(Config{})
	for _, released := range []bool{false, true} {
		p := overStdio(t, s, firstStateless)
		p.start("tools/call", `{"name":"slow"}`)
		receive(t, r.started, "the tool to start")
		if p.stdin.Close(); released {
			close(r.release)
			has(t, p.next(), "structuredContent")
		}
		receive(t, r.stopped, "the tool to stop")
		has(t, p.next(), "EOF")
	}
}

// FuzzStdio checks that no input ends the session early, or draws anything but JSON.
func FuzzStdio(f *testing.F) {
	for _, c := range badLines {
		f.Add(c.line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		const last = `{"jsonrpc":"2.0","id":"the last","method":"ping"}`
		in := `{"jsonrpc":"2.0","id":"first","method":"initialize","params":{"protocolVersion":"2025-03-26"}}` + "\n" + line + "\n" + last
		var out bytes.Buffer
		if err := newRig(t, "").local(Config{MaxMessage: 100 << 10}).ServeStdio(t.Context(), strings.NewReader(in), &out); err != nil {
			t.Fatal(err)
		}
		for reply := range bytes.Lines(out.Bytes()) {
			if !json.Valid(reply) {
				t.Errorf("it wrote %q", reply)
			}
		}
		has(t, out.String(), "the last")
	})
}
