package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/policy"
)

func TestRates(t *testing.T) {
	for text, want := range map[string]policy.Caller{
		"10":               {Interval: 100 * time.Millisecond, Burst: 10},
		"10/s, burst: 50":  {Interval: 100 * time.Millisecond, Burst: 50},
		"600 / Minute":     {Interval: 100 * time.Millisecond, Burst: 600},
		"5/10s":            {Interval: 2 * time.Second, Burst: 5},
		"0.5/s":            {Interval: 2 * time.Second, Burst: 1},
		"24/day, burst: 1": {Interval: time.Hour, Burst: 1},
	} {
		p, err := policy.Parse("p", []byte("callers: {a: {rate: "+text+"}}"))
		if err != nil {
			t.Error(err)
		} else if got := p.Callers.Of("a"); got.Interval != want.Interval || got.Burst != want.Burst {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

func TestFaultsOfCallers(t *testing.T) {
	for rules, want := range map[string]string{
		"{rate: 0/s}": "not a rate", "{rate: -1}": "not a rate", "{rate: NaN}": "not a rate", "{rate: fast}": "not a rate",
		"{rate: 1/0s}": "not a rate", "{rate: 1/fortnight}": "not a rate", "{rate: 1/d, burst: 1e9}": "ten years",
		"{burst: 5}": "needs a rate", "{concurrency: 0}": "more than zero", "{tools: }": "has no value",
		"{tools: [a.b]}": "matches no tool", "{tool: [a]}": `did you mean "tools"?`, "{inbox: $KV.x}": "reply subjects", "all": "write its rules",
	} {
		if _, err := policy.Parse("p", []byte("callers: {a: "+rules+"}")); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", rules, err, want)
		}
	}
}

func FuzzRate(f *testing.F) {
	f.Add("10/s")
	f.Add("1e-7/2h")
	f.Fuzz(func(t *testing.T, rate string) {
		if p, err := policy.Parse("p", fmt.Appendf(nil, "callers: {a: {rate: %q}}", rate)); err == nil {
			if c := p.Callers.Of("a"); c.Interval <= 0 || c.Burst < 1 || time.Duration(c.Burst)*c.Interval <= 0 {
				t.Errorf("got %+v", c)
			}
		}
	})
}
