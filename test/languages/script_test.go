package languages

import (
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"testing"

	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/tiers"
)

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func TestJavaScriptGlobals(t *testing.T) {
	t.Parallel()
	s := serveModule(t, "testdata/js", "", grants)
	for script, want := range map[string]string{
		`new Promise(done => { const order = [];
			[30, 0, 20, 10, 0, 25, 5].forEach((delay, i) => setTimeout(() => order.push(i), delay * 4));
			clearTimeout(setTimeout(() => order.push("cleared")));
			queueMicrotask(() => order.push("job"));
			const start = performance.now();
			setTimeout(() => done([order[0], order.length, order.indexOf(1) < order.indexOf(4), performance.now() - start >= 200]), 200) })`: `["job",8,true,true]`,
		`[...new TextEncoder().encode("é😀\ud800")]`:                                               `[195,169,240,159,152,128,239,191,189]`,
		`new TextDecoder().decode(new Uint8Array([0, 239, 187, 191, 195, 169, 255]).subarray(1))`: `"é�"`,
		`new URLSearchParams({q: "a&b c", é: "+"}).toString()`:                                    `"q=a%26b+c&%C3%A9=%2B"`,
		`[...new URLSearchParams("?a=1&a=%C3%A9+x&b&c=%zz=")]`:                                    `[["a","1"],["a","é x"],["b",""],["c","%zz="]]`,
		`["../x y?q=é#h", "//B.example:443", "?n", "", "/%2e%2E/z/."].map(u => new URL(u, "https://a.example:8443/p/q/r?old"))`: `["https://a.example:8443/p/x%20y?q=%C3%A9#h",` +
			`"https://b.example/","https://a.example:8443/p/q/r?n","https://a.example:8443/p/q/r?old","https://a.example:8443/z/"]`,
		`{ const u = new URL("https://a.example/?k=a%20b"), kept = (u.searchParams, u.href); u.searchParams.set("n", "&"); [kept, u] }`: `["https://a.example/?k=a%20b",` +
			`"https://a.example/?k=a+b&n=%26"]`,
		`/^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(crypto.randomUUID())`: `true`,
		`{ const all = Array.from({length: 4000}, Math.random), mean = all.reduce((a, b) => a + b) / 4000;
			[new Set(all).size, all.every(x => x >= 0 && x < 1), Math.abs(mean - 0.5) < 0.05] }`: `[4000,true,true]`,
		`[new Date(0).getTimezoneOffset(), Date.now() > 1.7e12]`:                                           `[0,true]`,
		`{ const f = n => n && f(n - 1) + 1; f(1000) }`:                                                    `1000`,
		`fetch("https://api.example.com/a/b?redirect=c", {method: "POST", body: "x"}).then(r => r.text())`: `"GET /a/c "`,
		`fetch("https://api.example.com/?redirect=c", {redirect: "manual"}).then(r => r.status)`:           `302`,
		`fetch("https://api.example.com/?redirect=https://other.example.com/").catch(e => e.failure)`:      `"denied"`,
	} {
		s.wantOutput(t, "evaluate", quote(script), want)
	}
	for script, want := range map[string]string{
		`new Promise(() => {})`:                                                 "nothing is left to settle",
		`new Promise(() => setTimeout(() => missing))`:                          "ReferenceError",
		`throw {why: "no Error"}`:                                               `{"why":"no Error"}`,
		`{ const a = []; a.push(a); a }`:                                        "circular",
		`new TextDecoder("utf-8", {fatal: true}).decode(new Uint8Array([255]))`: "not UTF-8",
		`new URL("https://user:password@a.example/")`:                           "is not a URL",
	} {
		_, log := s.wantFailure(t, "evaluate", quote(script), tiers.Crashed)
		wantIn(t, log, want)
	}
	for _, number := range []string{"9007199254740993", "-9007199254740993", "9007199254740991"} {
		s.wantOutput(t, "echo", number, number)
	}
}

func TestJavaScriptLimits(t *testing.T) {
	t.Parallel()
	s := serveModule(t, "testdata/js", "", "deterministic: true\nlimits: {fuel: 2000000, memory: 4MiB, timeout: 2s}")
	s.wantFailure(t, "evaluate", quote(`for (;;) try { for (;;); } catch {}`), tiers.FuelExhausted)
	s.wantFailure(t, "evaluate", quote(`new Promise(done => setTimeout(done, 1e9))`), tiers.Timeout)
	s.wantFailure(t, "crash", "null", tiers.Crashed) // and not either limit: a trace costs little
	if first := s.output(t, "random", "1"); first != s.output(t, "random", "1") || first == s.output(t, "random", "2") {
		t.Error("a deterministic tool's Math.random does not follow its input")
	}
}

func TestOnlyToolsThatUseHTTPImportIt(t *testing.T) {
	t.Parallel()
	for dir, want := range map[string]bool{
		"testdata/js": true, "testdata/c": true, "testdata/rust": true,
		"../../examples/cron": false, "../../examples/subnet": false, "../../examples/fuzzy-match": false,
	} {
		t.Run(dir, func(t *testing.T) {
			module, err := wasmfile.Parse(testtools.Module(t, dir))
			if err != nil {
				t.Fatal(err)
			}
			if got := slices.ContainsFunc(module.Imports, func(i wasmfile.Import) bool { return i.Name == "http_request" }); got != want {
				t.Errorf("imports http_request: %v", got)
			}
		})
	}
}

// FuzzQuery holds URLSearchParams to net/url, and URL to reading what it writes.
func FuzzQuery(f *testing.F) {
	for _, seed := range []string{"", "a b+c&d=e#f", "%zz%41é😀", "../..//x?\n", "\\\"'<>"} {
		f.Add(seed)
	}
	s := serveModule(f, "testdata/js", "", "")
	f.Fuzz(func(t *testing.T, text string) {
		_ = json.Unmarshal([]byte(quote(text)), &text) // as the tool will see it
		var got []string
		script := `{ const url = new URL("https://a.example/"), text = ` + quote(text) + `; url.pathname = text; url.searchParams.set("k", text);
			[url.search.slice(1), new URLSearchParams("k=" + ` + strconv.Quote(url.QueryEscape(text)) + `).get("k"), url.href, new URL(url.href).href] }`
		if err := json.Unmarshal([]byte(s.output(t, "evaluate", quote(script))), &got); err != nil {
			t.Fatal(err)
		}
		if query, err := url.ParseQuery(got[0]); err != nil || query.Get("k") != text || got[1] != text || got[2] != got[3] {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	})
}
