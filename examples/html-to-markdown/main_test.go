package main

import (
	"errors"
	"testing"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

func TestConvert(t *testing.T) {
	for _, c := range []struct{ html, baseURL, want string }{
		{"", "", ""},
		{"\ufeff<!doctype html><head><title>T</title><style>p{}</style></head>\r\n<h1>Caf&eacute;</h1><script>x()</script><p>A <b>bold</b> <del>old</del>", "",
			"# Café\n\nA **bold** ~~old~~"},
		{`<ul><li>one<li><a href="../b.html">two</a></ul>`, "https://example.com/docs/a/", "- one\n- [two](https://example.com/docs/b.html)"},
		{`<table><tr><td>a<td>b<tr><td>1<td>2</table>`, "", "| a | b |\n|---|---|\n| 1 | 2 |"},
		{`<pre><code class="language-go">if a &lt; b {}</code></pre>`, "", "```go\nif a < b {}\n```"},
	} {
		if out, err := convert(t.Context(), input{c.html, c.baseURL}); err != nil || out.Markdown != c.want {
			t.Errorf("%q: got %q, %v; want %q", c.html, out.Markdown, err, c.want)
		}
	}
}

func TestRelativeBaseURL(t *testing.T) {
	if _, err := convert(t.Context(), input{BaseURL: "/docs"}); !errors.Is(err, tool.ErrInvalidInput) {
		t.Errorf("got %v, want invalid input", err)
	}
}
