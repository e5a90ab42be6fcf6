package policy

import (
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/manifests"
)

var (
	toolPattern  = regexp.MustCompile(`^[A-Za-z0-9_*-]{1,48}$`)
	inboxPattern = regexp.MustCompile(`^[^\s.*>$][^\s.*>]*(\.[^\s.*>]+)*$`)
)

// Callers holds the rules for those who call.
type Callers struct {
	// Named has each caller that the policy names. Others is for the rest, anonymous ones included.
	Named  map[string]*Caller
	Others Caller

	RefuseAnonymous, RefuseOthers bool
}

// A Caller is what one caller may do. The zero Caller may do anything.
type Caller struct {
	// Floor is the weakest tier for its calls.
	Floor manifests.Tier
	// Tools are those that it may call, and List those that it is shown.
	Tools, List Patterns
	// Interval is the time between its calls at its rate, or zero for no limit. Burst of them may come at once.
	Interval time.Duration
	Burst    int
	// Concurrency bounds its calls that run or wait. Zero means no limit.
	Concurrency int
	// Inbox, if set, must start its reply subjects, in place of the usual ones.
	Inbox string
}

// Patterns are names of tools, in which * stands for any text. Nil matches every tool, and empty none.
type Patterns []string

// Match reports whether a tool is among them.
func (p Patterns) Match(tool string) bool {
	return p == nil || slices.ContainsFunc(p, func(pattern string) bool {
		matched, _ := path.Match(pattern, tool)
		return matched
	})
}

// Of returns a caller's rules, or nil if it is refused. Empty means anonymous.
func (c *Callers) Of(caller string) *Caller {
	if rules := c.Named[caller]; rules != nil {
		return rules
	}
	if caller == "" && c.RefuseAnonymous || caller != "" && c.RefuseOthers {
		return nil
	}
	return &c.Others
}

func parseCallers(v, allowAnonymous yamlfile.Value) Callers {
	c := Callers{Named: map[string]*Caller{}}
	hasOthers := false
	for _, caller := range entries(v) {
		if caller.Key == "*" {
			c.Others, hasOthers = *parseCaller(caller.Value), true
			continue
		}
		if !callerPattern.MatchString(caller.Key) {
			caller.Failf(`a caller is one token of a NATS subject, with no dot, space or wildcard; "*" alone means all others`)
		}
		c.Named[caller.Key] = parseCaller(caller.Value)
	}
	c.RefuseAnonymous = (len(c.Named) > 0 || allowAnonymous.IsSet()) && !allowAnonymous.Bool()
	c.RefuseOthers = len(c.Named) > 0 && !hasOthers && c.RefuseAnonymous
	return c
}

func parseCaller(v yamlfile.Value) *Caller {
	if v.IsScalar() {
		v.Failf("write its rules as in {tools: [wordcount], rate: 10/s}, or {} for none")
	}
	f := fields(v, "floor", "tools", "list", "rate", "burst", "concurrency", "inbox")
	c := &Caller{
		Floor: tier(f["floor"]), Tools: parsePatterns(f["tools"]), List: parsePatterns(f["list"]),
		Concurrency: int(min(f["concurrency"].Count(0), math.MaxInt32)),
		Inbox:       strings.TrimSuffix(strings.TrimSuffix(f["inbox"].String(), ".>"), "."),
	}
	if c.List == nil {
		c.List = c.Tools
	}
	if f["inbox"].IsSet() && !inboxPattern.MatchString(c.Inbox) {
		f["inbox"].Failf("give the start of its reply subjects, such as replies.alice, with no wildcard or leading $")
	}
	if f["rate"].IsSet() {
		c.Interval, c.Burst = parseRate(f["rate"], f["burst"])
	} else if f["burst"].IsSet() {
		f["burst"].Failf("a burst needs a rate; add one such as rate: 10/s")
	}
	return c
}

func parsePatterns(v yamlfile.Value) Patterns {
	if !v.IsSet() {
		return nil
	}
	patterns := Patterns{}
	for _, item := range items(v) {
		if !toolPattern.MatchString(item.String()) {
			item.Failf(`%.80q matches no tool; give a name, or a pattern such as "csv-*"`, item.String())
		}
		patterns = append(patterns, item.String())
	}
	return patterns
}

// parseRate reads "10/s", "600/minute" or "5/10s". A bare number is for each second. The burst is that number, unless it is given.
func parseRate(rate, burst yamlfile.Value) (time.Duration, int) {
	const longest = 366 * 24 * time.Hour
	countText, periodText, _ := strings.Cut(strings.ToLower(rate.String()), "/")
	count, countErr := strconv.ParseFloat(strings.TrimSpace(countText), 64)
	period, periodErr := time.Second, error(nil)
	if periodText = strings.TrimSpace(periodText); periodText != "" {
		if periodText[0] >= 'a' {
			periodText = "1" + periodText
		}
		period, periodErr = units.ParseDuration(periodText)
	}
	interval := float64(period) / count
	if countErr != nil || periodErr != nil || !(interval >= 1 && interval <= float64(longest)) {
		rate.Failf("%.60q is not a rate; write one such as 10/s, 600/m or 1000/h, or tools: [] to allow no calls", rate.String())
		return 0, 0
	}
	size := min(burst.Count(int64(min(math.Ceil(count), math.MaxInt32))), math.MaxInt32)
	if float64(size)*interval > float64(10*longest) {
		rate.Failf("a burst would take over ten years to earn back; give a smaller one")
	}
	return time.Duration(interval), int(size)
}
