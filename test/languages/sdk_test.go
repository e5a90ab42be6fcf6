package languages

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/tiers"
)

// mockAPI answers in place of a network, with what it was asked.
type mockAPI struct{}

func (mockAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	response := &http.Response{
		StatusCode: http.StatusTeapot, Header: http.Header{"X-Answer": {r.Header.Get("X-Question")}},
		Body: io.NopCloser(strings.NewReader(fmt.Sprintf("%s %s %s", r.Method, r.URL.RequestURI(), body))),
	}
	if target := r.URL.Query().Get("redirect"); target != "" {
		response.StatusCode = http.StatusFound
		response.Header.Set("Location", target)
	}
	return response, nil
}

// testContract checks what every SDK promises.
func testContract(t *testing.T, s served, frames ...string) {
	const exact = `{"z":[1,-2.5,true,false,null,{},[]],"id":-123456789012345678901234567890,"":"a\"\\\n\u0000"}`
	s.wantOutput(t, "echo", exact, exact)

	result, err := s.call(t, "log", "null")
	if err != nil || string(result.Output) != "null" {
		t.Errorf("log: %s, %v", result.Output, err)
	}
	wantIn(t, string(result.Log), "to stderr\nto stdout")

	message, _ := s.wantFailure(t, "fail", "null", tiers.ToolError)
	wantIn(t, message, "broke é")

	s.wantOutput(t, "http", `{"method":"POST","url":"https://api.example.com/a?b=c","body":"x\ny"}`,
		`{"status":418,"answer":"why","body":"POST /a?b=c x\ny"}`)
	s.wantOutput(t, "http", `{"method":"DELETE","url":"https://api.example.com/a","body":""}`, `{"failure":"denied"}`)
	s.wantOutput(t, "http", `{"method":"GET","url":"https://other.example.com/","body":""}`, `{"failure":"denied"}`)

	result, err = s.call(t, "crash", "null")
	if err == nil {
		t.Fatal("a crash succeeded")
	}
	wantIn(t, err.Error(), "last words")
	wantIn(t, string(result.Log), append(frames, "last words\n")...)
	if strings.Contains(string(result.Log), "unknown") {
		t.Errorf("a frame has no name:\n%s", result.Log)
	}
}

func TestWasmSDKs(t *testing.T) {
	for language, frames := range map[string][]string{
		"c":    {"at culprit\n    at tool_call\n"},
		"rust": {"boom", "main.rs:9", "at tool::culprit\n"},
		"js":   {"TypeError", "at culprit (culprit.ts:6)", "at probe (main.ts:41)"},
	} {
		for _, engine := range []string{"wasmtime", "wazero"} {
			t.Run(language+"/"+engine, func(t *testing.T) {
				t.Parallel()
				s := serveModule(t, "testdata/"+language, engine, grants)
				if s.warnings != "" {
					t.Errorf("it has no snapshot: %s", s.warnings)
				}
				testContract(t, s, frames...)
				s.wantFailure(t, "crash", "null", tiers.Crashed)
				if message, _ := s.wantFailure(t, "invalid", "null", tiers.InvalidInput); message != "mend é" {
					t.Errorf("the message is %q", message)
				}
				_, log := s.wantFailure(t, "recurse", "null", tiers.Crashed)
				wantIn(t, log, "descend")
				s.wantFailure(t, "hog", "null", tiers.MemoryLimit)

				s.wantOutput(t, "half", "0.2", "0.1")
				s.wantOutput(t, "echo", `"\ud83d\ude00\u00e9\/é"`, `"😀é/é"`)
				large := `"` + strings.Repeat(`é\n`, 1<<20) + `"`
				s.wantOutput(t, "echo", large, large)
				deep := strings.Repeat("[", 250) + strings.Repeat("]", 250)
				s.wantOutput(t, "echo", deep, deep)

				drawn := map[string]bool{}
				for range 5 {
					s.wantOutput(t, "count", "null", "101")
					drawn[s.output(t, "random", "null")] = true
				}
				if len(drawn) != 5 {
					t.Errorf("five calls drew %v", drawn)
				}
			})
		}
	}
}

func TestPythonHelper(t *testing.T) {
	t.Parallel()
	main, err := os.ReadFile("testdata/python/main.py")
	if err != nil {
		t.Fatal(err)
	}
	s := servePython(t, string(main), map[string]string{"tool.yaml": "name: probe\nrun: {command: [python3, -S, main.py], image: python}\nlimits: {timeout: 2m}\n" + grants})
	testContract(t, s, "in culprit", "ZeroDivisionError")
	if _, log := s.wantFailure(t, "fail", "null", tiers.ToolError); log != "broke é\n" {
		t.Errorf("the log is %q", log)
	}
}

func TestIntegers(t *testing.T) {
	for _, language := range []string{"c", "rust"} {
		t.Run(language, func(t *testing.T) {
			s := serveModule(t, "testdata/"+language, "", "")
			for text, want := range map[string]string{"3.0": "3", "1e3": "1000", "-9223372036854775808": "-9223372036854775808"} {
				s.wantOutput(t, "integer", text, want)
			}
			for _, text := range []string{"1.5", "9223372036854775808", "1e30", `"1"`} {
				s.wantFailure(t, "integer", text, tiers.InvalidInput)
			}
		})
	}
}

// What start-up draws would be the same in every call, so there must be no snapshot.
func TestDrawsAtStartUp(t *testing.T) {
	for main, source := range map[string]string{
		"main.js": "const n = Math.random(); export default () => n",
		"main.c": `#include <unistd.h>
			#include "toolhost.h"
			static int64_t n;
			__attribute__((constructor)) static void draw(void) { getentropy(&n, sizeof n); }
			void tool_call(const th_json *input) { th_put_int(NULL, n); }`,
		"main.rs": `toolhost::tool!(|n, _| Ok(u64::from_le_bytes(*n).into()), || { let mut n = [0; 8]; toolhost::random(&mut n); n });`,
	} {
		t.Run(main, func(t *testing.T) {
			t.Parallel()
			s := serveModule(t, write(t, t.TempDir(), map[string]string{main: source}), "", "")
			wantIn(t, s.warnings, "every call would repeat")
			if first := s.output(t, "", "null"); first == s.output(t, "", "null") {
				t.Errorf("two calls got %s", first)
			}
		})
	}
}
