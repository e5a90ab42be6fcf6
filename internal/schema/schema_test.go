package schema

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

func compile(t testing.TB, raw string) *Schema {
	t.Helper()
	s, err := Compile([]byte(raw))
	if err != nil {
		t.Fatalf("Compile(%.200s): %v", raw, err)
	}
	return s
}

func repeat(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }

const textSchema = `{"type":"object","properties":{"text":{"type":"string"},"top":{"type":"integer","minimum":1}},
	"required":["text"],"additionalProperties":false}`

func TestMessages(t *testing.T) {
	for _, c := range []struct{ schema, input, want string }{
		{``, ``, `not valid JSON at line 1, column 1: expected a value, found the end`},
		{``, "{\n \"é\": NaN}", `not valid JSON at line 2, column 7: expected a value, found "NaN}"`},
		{``, `{} x`, `not valid JSON at line 1, column 4: expected nothing after the value, found "x"`},
		{``, `{'a':1}`, `not valid JSON at line 1, column 2: expected a key in double quotes, found "'a':1}"`},
		{``, "\"a\xff\"", `not valid JSON at line 1, column 3: the byte 0xff is not valid UTF-8`},
		{``, `{"a":1,"\u0061":2}`, `not valid JSON at line 1, column 8: the key "a" appears twice`},
		{textSchema, `{"text":5}`, `$.text: expected string, got number`},
		{textSchema, `{"text":"","Text":""}`, `$: unknown property "Text" (did you mean "text"?)`},
		{textSchema, `{"txet":""}`, `$: missing required property "text"; $: unknown property "txet" (did you mean "text"?)`},
		{textSchema, `{"text":"","\u001b[2Jzzzz":1}`, `$: unknown property "\x1b[2Jzzzz" (allowed: "text", "top")`},
		{textSchema, `{"text":"","top":0}`, `$.top: must be at least 1, got 0`},
		{`{"maximum":9007199254740992}`, `9007199254740993`, `$: must be at most 9007199254740992, got 9007199254740993`},
		{`{"maximum":0.1}`, `0.10000000000000000001`, `$: must be at most 0.1, got 0.10000000000000000001`},
		{`{"additionalProperties":{"items":{"enum":["a",1]}}}`, `{"0":["a","b"]}`, `$["0"][1]: must be one of "a", 1, got "b"`},
		{`{"anyOf":[{"type":"null"},{"required":["a"]}]}`, `{}`, `$: missing required property "a"`},
		{`{"anyOf":[{"type":"null"},{"type":"string"}]}`, `1`,
			`$: fits none of the alternatives: (1) expected null, got number (2) expected string, got number`},
		{`{"uniqueItems":true}`, `[{"a":1},2,{"a":1.0}]`, `$: items at 0 and 2 are equal`},
		{`{"propertyNames":{"pattern":"^\\u0061$"}}`, `{"a":1,"b":1}`, `$: the key "b" is not allowed: must match the pattern ^\u0061$, got "b"`},
		{`{"$ref":"#"}`, `1`, `$: the schema refers to itself without end; its author must mend it`},
	} {
		if err := compile(t, c.schema).Check([]byte(c.input), 0); err == nil || err.Error() != c.want {
			t.Errorf("%s against %s:\n got %v\nwant %s", c.input, c.schema, err, c.want)
		}
	}
}

func TestRepeatedKeyInALargeObject(t *testing.T) {
	var keys strings.Builder
	for i := range 40 {
		fmt.Fprintf(&keys, `"k%d":0,`, i)
	}
	for last, repeats := range map[string]bool{"k3": true, "k30": true, "k40": false} {
		if err := (*Schema)(nil).Check([]byte("{"+keys.String()+`"`+last+`":0}`), 0); (err != nil) != repeats {
			t.Errorf("last key %s: %v", last, err)
		}
	}
}

func TestDepth(t *testing.T) {
	nested := func(n int) []byte { return []byte(strings.Repeat("[", n) + strings.Repeat("]", n)) }
	for _, s := range []*Schema{nil, compile(t, `{"oneOf":[{"type":"string"},{"items":{"$ref":"#"}}]}`)} {
		if err := s.Check(nested(256), 0); err != nil {
			t.Errorf("256 levels: %v", err)
		}
		for _, err := range []error{s.Check(nested(257), 0), s.Check(nested(4), 3), s.Check(nested(1<<20), 1<<30)} {
			if !errors.Is(err, ErrTooDeep) {
				t.Errorf("got %v, want ErrTooDeep", err)
			}
		}
	}
}

func TestRefusedSchemas(t *testing.T) {
	var patterns []string
	for i := range 40 {
		patterns = append(patterns, fmt.Sprintf(`{"pattern":"%d%s"}`, i, strings.Repeat("a{999}", 20)))
	}
	for raw, want := range map[string]string{
		`{"$ref":"https://schemas.invalid/a.json"}`:  "nothing is ever fetched",
		`{"$ref":"schema_test.go"}`:                  `names "schema_test.go", and nothing is ever fetched`,
		`{"$ref":"file:///absent/a.json"}`:           "nothing is ever fetched",
		`{"$schema":"https://schemas.invalid/mine"}`: "$schema must be",
		`{"$ref":"#/$defs/absent"}`:                  `"#/$defs/absent" not found`,
		`{"properties":{"a":{"type":"text"}}}`:       `$.properties.a.type: must be one of "array"`,
		`{"pattern":"(?=a)"}`:                        "no lookaround",
		`{"type":"string",}`:                         "line 1, column 18",
		`{"maximum":1e1000000000}`:                   "more than 2000 digits",

		`{"pattern":"` + strings.Repeat("a", 5000) + `"}`:                "at most 4096 bytes",
		`{"anyOf":[` + strings.Join(patterns, ",") + `]}`:                "too large together",
		`{"anyOf":` + repeat("{}", 6000) + `}`:                           "more than 5000 objects",
		`{"enum":` + repeat("1", 60000) + `}`:                            "more than 50000 values",
		`{"properties":{"` + strings.Repeat("a", 3000) + `":{}}}`:        "more than 2048 bytes",
		`{"title":"` + strings.Repeat("a", 1<<20) + `"}`:                 "the limit is 1048576",
		strings.Repeat(`{"not":`, 100) + "{}" + strings.Repeat("}", 100): "64 levels",
	} {
		if _, err := Compile([]byte(raw)); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 3000 {
			t.Errorf("Compile(%.80s): got %.3100v, want %q", raw, err, want)
		}
	}
}

// doubling returns definitions in which d0 takes 2^50 steps to refuse anything.
func doubling() string {
	var defs strings.Builder
	for i := range 50 {
		fmt.Fprintf(&defs, `"d%d":{"anyOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]},`, i, i+1)
	}
	return defs.String() + `"d50":false`
}

func TestCostlyChecksEnd(t *testing.T) {
	for name, c := range map[string]struct{ schema, input string }{
		"exponential references": {`{"$ref":"#/$defs/d0","$defs":{` + doubling() + `}}`, `1`},
		"exponential behind a dynamic anchor": {`{"$ref":"inner","$defs":{"a b/c":{"$dynamicAnchor":"x","$ref":"#/$defs/d0"},
			"inner":{"$id":"inner","$dynamicRef":"#x","$defs":{"x":{"$dynamicAnchor":"x"}}},` + doubling() + `}}`, `1`},
		"exponential in the input": {`{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}`, strings.Repeat("[", 60) + strings.Repeat("]", 60)},
		"huge exponent":            {`{"type":"integer"}`, `1e1000000000`},
		"tiny exponent":            {`{"multipleOf":3}`, `1e-99999999999999999999`},
		"huge number in an enum":   {`{"enum":[[1]]}`, `[1e999999]`},
		"huge number among unique": {`{"uniqueItems":true}`, `[1,1e999999]`},
		"long number":              {`{"minimum":0}`, strings.Repeat("9", 1<<20)},
		"slow pattern":             {`{"pattern":"` + strings.Repeat("[ab]{999}", 20) + `c"}`, `"` + strings.Repeat("a", 1<<20) + `"`},
	} {
		if err := compile(t, c.schema).Check([]byte(c.input), 0); !errors.Is(err, ErrTooCostly) {
			t.Errorf("%s: got %v, want ErrTooCostly", name, err)
		}
	}
	if err := compile(t, `{"type":"number"}`).Check([]byte(`1e1000000000`), 0); err != nil {
		t.Errorf("a number that nothing compares: %v", err)
	}
}

// endsLater is a context that ends after it has been asked a few times.
type endsLater struct {
	context.Context
	asked int
}

func (c *endsLater) Err() error {
	if c.asked++; c.asked > 3 {
		return context.Canceled
	}
	return nil
}

func TestLongChecksStopWithTheirCall(t *testing.T) {
	for schema, input := range map[string]string{
		`{"$ref":"#/$defs/d0","$defs":{` + doubling() + `}}`: `1`,
		`{"pattern":"[ab]{100}c"}`:                           `"` + strings.Repeat("a", 1<<20) + `"`,
	} {
		s := compile(t, schema)
		if err := s.CheckUntil(&endsLater{Context: t.Context()}, time.Time{}, []byte(input), 0); !errors.Is(err, context.Canceled) {
			t.Errorf("%.30s: got %v, want Canceled", schema, err)
		}
		if err := s.CheckUntil(t.Context(), time.Now(), []byte(input), 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%.30s: got %v, want DeadlineExceeded", schema, err)
		}
	}
}

func TestManyFailuresGiveAShortMessage(t *testing.T) {
	const items = 200_000
	input := []byte(repeat("1", items))
	for schema, want := range map[string]string{
		`{"items":{"type":"string"}}`:    "$[0]: expected string, got number; $[1]: ",
		`{"contains":{"type":"string"}}`: "$: no items match",
	} {
		s := compile(t, schema)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := s.Check(input, 0)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.HasPrefix(err.Error(), want) || len(err.Error()) > 300 {
			t.Errorf("%s: got %.400v", schema, err)
		}
		if perItem := (after.TotalAlloc - before.TotalAlloc) / items; perItem > 1000 {
			t.Errorf("%s: %d bytes allocated for each item", schema, perItem)
		}
	}
}

func TestFailedAlternativesDoNotHideALateProblem(t *testing.T) {
	s := compile(t, `{"items":{"anyOf":[{"type":"string"},{"minimum":1}]}}`)
	err := s.Check([]byte("["+strings.Repeat("1,", 3*maxKept)+"0]"), 0)
	if want := fmt.Sprintf("$[%d]: must be at least 1, got 0", 3*maxKept); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestOrdinaryCheckAllocatesNothing(t *testing.T) {
	s, input := compile(t, textSchema), []byte(`{"text":"to be\nor not","top":3}`)
	if n := testing.AllocsPerRun(100, func() {
		if err := s.Check(input, 0); err != nil {
			t.Fatal(err)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestConcurrentChecks(t *testing.T) {
	s := compile(t, `{"items":{"multipleOf":2}}`)
	var wg sync.WaitGroup
	for n := range 16 {
		wg.Go(func() {
			for range 50 {
				if err := s.Check([]byte(repeat(fmt.Sprint(n), 20)), 0); (err == nil) != (n%2 == 0) {
					t.Errorf("%d: %v", n, err)
				}
			}
		})
	}
	wg.Wait()
}

func BenchmarkCheck(b *testing.B) {
	const record = `{"text":"the quick brown fox","top":12}`
	records := `{"items":` + textSchema + `}`
	choice := `{"items":{"oneOf":[{"type":"null"},` + textSchema + `]}}`
	for _, c := range []struct{ name, schema, input string }{
		{"small", textSchema, `{"text":"` + strings.Repeat("word ", 20) + `"}`},
		{"small by the library", `{"allOf":[` + textSchema + `]}`, `{"text":"` + strings.Repeat("word ", 20) + `"}`},
		{"8MiB no schema", ``, repeat(record, 8<<20/40)},
		{"8MiB", records, repeat(record, 8<<20/40)},
		{"1MiB by the library", choice, repeat(record, 1<<20/40)},
		{"8MiB by the library", choice, repeat(record, 8<<20/40)},
		{"8MiB of digits by the library", `{"items":{"type":"integer"},"not":false}`, repeat("1", 4<<20)},
	} {
		b.Run(c.name, func(b *testing.B) {
			s, input := compile(b, c.schema), []byte(c.input)
			b.SetBytes(int64(len(input)))
			b.ReportAllocs()
			for b.Loop() {
				if err := s.Check(input, 0); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
