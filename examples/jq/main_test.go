package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

func TestQuery(t *testing.T) {
	t.Setenv("CANARY", "1")
	for _, c := range []struct {
		in   input
		want string
	}{
		{input{Filter: `.[] | select(.n > 1) | .id`, Input: json.RawMessage(`[{"id":"a","n":1},{"id":"<b>","n":2}]`)}, `["<b>"]`},
		{input{Filter: `., . + 1`, Input: json.RawMessage(`123456789012345678901234567890`)}, `[123456789012345678901234567890 123456789012345678901234567891]`},
		{input{Filter: `.`, Input: json.RawMessage(`0.10000000000000000001`)}, `[0.10000000000000000001]`},
		{input{Filter: `.a`, Text: new("\ufeff{\"a\":1}\r\n{\"a\":2}\r\n")}, `[1 2]`},
		{input{Filter: `[., inputs] | add`, Text: new("1 2 3")}, `[6]`},
		{input{Filter: `$a + $b`, Variables: map[string]any{"a": json.Number("1"), "$b": json.Number("2")}}, `[3]`},
		{input{Filter: `env, $ENV`}, `[{} {}]`},
		{input{Filter: `1, halt, 2`}, `[1]`},
		{input{Filter: `empty`}, `[]`},
	} {
		out, err := query(t.Context(), c.in)
		if got := fmt.Sprintf("%s", out.Results); err != nil || got != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.in.Filter, got, err, c.want)
		}
	}
}

func TestErrors(t *testing.T) {
	for _, c := range []struct {
		in      input
		want    string
		invalid bool
	}{
		{input{Filter: `.a | | .b`}, `unexpected token "|", at byte 6`, true},
		{input{Filter: `size`}, `function not defined: size/0`, true},
		{input{Filter: `import "a" as a; .`}, `cannot load module`, true},
		{input{Filter: `.`, Text: new(`1 {`)}, `value 2 is not JSON`, true},
		{input{Filter: `.`, Text: new(`1`), Input: json.RawMessage(`1`)}, `not both`, true},
		{input{Filter: `.a`, Input: json.RawMessage(`[1]`)}, `expected an object but got: array`, false},
		{input{Filter: `"stop" | halt_error`}, `stop`, false},
	} {
		_, err := query(t.Context(), c.in)
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, tool.ErrInvalidInput) != c.invalid {
			t.Errorf("%s: got %v, want %q (invalid input: %v)", c.in.Filter, err, c.want, c.invalid)
		}
	}
}
