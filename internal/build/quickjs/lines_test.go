package quickjs

import (
	"strings"
	"testing"
)

const mappings = "AAAA;;AAAA,ECgBA,CACA;ADHA"

func TestLineTable(t *testing.T) {
	if got, want := lineTable(mappings), "0000000001"+"0000000000"+"0001000011"+"000000000f"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// FuzzLineTable checks the width that the runtime indexes by.
func FuzzLineTable(f *testing.F) {
	for _, seed := range []string{mappings, "", "AD/////////////////B;é,,A"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := lineTable(text); len(got) != 10*(1+strings.Count(text, ";")) {
			t.Errorf("%q: %s", text, got)
		}
	})
}
