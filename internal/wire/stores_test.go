package wire

import (
	"regexp"
	"testing"
)

func TestNoTwoPrefixesShareAStore(t *testing.T) {
	legal, seen := regexp.MustCompile(`^[\w-]{1,120}$`), map[string]string{}
	for _, prefix := range []string{"tools", "a.b", "a_b", "a-b", "a/b", "語", "x._"} {
		name := StoreName(prefix, "registry")
		if !legal.MatchString(name) || seen[name] != "" {
			t.Errorf("%q gives %q, as %q does", prefix, name, seen[name])
		}
		seen[name] = prefix
	}
	if seen["tools_registry"] != "tools" {
		t.Errorf("got %v", seen)
	}
}
