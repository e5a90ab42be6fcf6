package sdk

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
)

func TestCalls(t *testing.T) {
	probe := serveTestdata(t, "probe", "limits: {memory: 32MiB}")
	if probe.warnings != "" {
		t.Errorf("no snapshot: %s", probe.warnings)
	}
	for _, c := range []struct {
		input, output string
		code          tiers.Code
		message, log  string
	}{
		// Nothing stays from an earlier call, nor from warming up.
		{input: `{"do":"count"}`, output: `{"value":1,"list":[],"table":{}}`},
		{input: `{"do":"count"}`, output: `{"value":1,"list":[],"table":{}}`},
		{input: `{"do":"count"}`, output: `{"value":1,"list":[],"table":{}}`},
		{input: `{"do":"echo","value":["<&>",1152921504606846977,1.10,1e400]}`, output: `{"value":["<&>",1152921504606846977,1.10,1e400],"list":[],"table":{}}`},
		{input: `{"do":"number","number":3.0}`, output: `{"value":3,"list":[],"table":{}}`},
		{input: `{"do":"number","number":9223372036854775808}`, code: tiers.InvalidInput, message: "number: number 9223372036854775808 does not fit"},
		{input: `{"do":"number","NUMBER":-5}`, code: tiers.InvalidInput, message: `unknown property "NUMBER"`},
		{input: `{"do":"log"}`, output: `{"value":null,"list":[],"table":{}}`, log: "stdout\nlog\nINFO slog n=1\n"},
		{input: `{"do":"fail"}`, code: tiers.ToolError, message: "it broke", log: "before failing"},
		{input: `{"do":"refuse"}`, code: tiers.InvalidInput, message: "step 2: ask nicely"},
		{input: `{"do":"nan"}`, code: tiers.ToolError, message: "cannot be written as JSON"},
		{input: `{"do":"panic"}`, code: tiers.Crashed, log: "probe/main.go:"},
		{input: `{"do":"panic elsewhere"}`, code: tiers.Crashed, log: "panic: in a goroutine"},
		{input: `{"do":"goroutines"}`, output: `{"value":42,"list":[],"table":{}}`},
		// Half the limit is live, so this passes only if the collector knows the limit.
		{input: `{"do":"churn","number":16}`, output: `{"value":16,"list":[],"table":{}}`},
		{input: `{"do":"churn","number":64}`, code: tiers.MemoryLimit},
		{input: `{"do":"count"}`, output: `{"value":1,"list":[],"table":{}}`},
	} {
		result, err := probe.call(c.input)
		if c.code == "" && (err != nil || string(result.Output) != c.output) {
			t.Errorf("%s: got %s, %v; want %s", c.input, result.Output, err, c.output)
		}
		if c.code != "" && (!errors.Is(err, c.code) || !strings.Contains(err.Error(), c.message)) {
			t.Errorf("%s: got %v, want %s with %q", c.input, err, c.code, c.message)
		}
		if !strings.Contains(string(result.Log), c.log) {
			t.Errorf("%s: the log lacks %q:\n%s", c.input, c.log, result.Log)
		}
	}
}

func TestEverySourceOfChanceDiffersPerCall(t *testing.T) {
	probe := serveTestdata(t, "probe", "")
	seen := map[string]map[string]bool{}
	for range 20 {
		var out struct{ Table map[string]string }
		if err := json.Unmarshal([]byte(probe.output(`{"do":"roll"}`)), &out); err != nil {
			t.Fatal(err)
		}
		for source, drawn := range out.Table {
			if seen[source] == nil {
				seen[source] = map[string]bool{}
			}
			seen[source][drawn] = true
		}
	}
	for source, atLeast := range map[string]int{"v2": 20, "v2 later": 20, "v1": 20, "crypto": 20, "select": 20, "map": 2} {
		if len(seen[source]) < atLeast {
			t.Errorf("%s: %d different results in 20 calls", source, len(seen[source]))
		}
	}
}

func TestDeterministicDiceRepeat(t *testing.T) {
	one, other := serveTestdata(t, "probe", "deterministic: true"), serveTestdata(t, "probe", "deterministic: true")
	const roll = `{"do":"roll"}`
	first := one.output(roll)
	if again, elsewhere := one.output(roll), other.output(roll); again != first || elsewhere != first {
		t.Errorf("one input gave\n%s\n%s\n%s", first, again, elsewhere)
	}
	if one.output(`{"do":"roll","number":1}`) == first {
		t.Error("another input rolled the same")
	}
}

func TestSeedTakenAtInitialisationStillDiffers(t *testing.T) {
	for name, reason := range map[string]string{
		"seeded-clock":  "reads the clock",
		"seeded-crypto": "reads crypto/rand",
		"seeded-draw":   "draws a random number at main.go:",
	} {
		t.Run(name, func(t *testing.T) {
			dice := serveTestdata(t, name, "")
			if !strings.Contains(dice.warnings, reason) {
				t.Errorf("the host's log lacks %q: %s", reason, dice.warnings)
			}
			if a, b := dice.output(`{}`), dice.output(`{}`); a == b {
				t.Errorf("rolled %s twice", a)
			}
		})
	}
}

func TestSchemaCheckEndsWithTheCall(t *testing.T) {
	probe := serveTestdata(t, "probe", `input_schema: {allOf: [{items: {$ref: "#"}}, {items: {$ref: "#"}}]}`)
	input := []byte(strings.Repeat("[", 60) + strings.Repeat("]", 60))
	if _, err := probe.host.Call(t.Context(), host.Request{Tool: "probe", Input: input, Deadline: time.Now().Add(time.Millisecond)}); !errors.Is(err, tiers.Timeout) {
		t.Errorf("with a deadline: got %v, want timeout", err)
	}
	if _, err := probe.call(string(input)); !errors.Is(err, tiers.TooLarge) {
		t.Errorf("with none: got %v, want too_large", err)
	}
}

func TestHandlerRegisteredTooLate(t *testing.T) {
	if _, err := serveTestdata(t, "late", "").call(`{}`); !errors.Is(err, tiers.ToolError) || !strings.Contains(err.Error(), "from func init") {
		t.Errorf("got %v, want advice to register in init", err)
	}
}
