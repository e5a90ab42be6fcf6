package wheels

import (
	"fmt"
	"strings"
	"testing"
)

var digest = "sha256:" + strings.Repeat("a", 64)

func TestRequirementsAsToolsWriteThem(t *testing.T) {
	text := "\ufeff# header\r\n\r\nA_b[x, y] == 1.0rc1 ; python_version < \"3.13\" \\\r\n    --hash=H \\\r\n    --hash H\r\n    # via c\r\nc==2 --hash=H # why \\"
	list, err := parseRequirements("r.txt", []byte(strings.ReplaceAll(text, "H", digest)))
	if err != nil {
		t.Fatal(err)
	}
	got := strings.ReplaceAll(fmt.Sprint(list, list[0].marker), digest, "H")
	if want := "[A_b[x,y]==1.0rc1 --hash=H --hash=H\n c==2 --hash=H\n]python_version < \"3.13\""; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

var refused = map[string]string{
	"a==1":                                  "has no --hash",
	"a>=1 --hash=H":                         "is not NAME==VERSION",
	"a==1.* --hash=H":                       "is not NAME==VERSION",
	"a==1.zip --hash=H":                     "is not NAME==VERSION",
	"a==1 --hash=md5:0":                     "is not NAME==VERSION",
	"a==1 --hash=H --no-binary=a":           "is not NAME==VERSION",
	"a @ https://a.example/a.zip --hash=H":  "is not NAME==VERSION",
	"./folder":                              "is not NAME==VERSION",
	"-e .":                                  "is an option",
	"--index-url https://a.example/simple/": "PIP_INDEX_URL",
}

func TestRefusedRequirements(t *testing.T) {
	for line, want := range refused {
		_, err := parseRequirements("r.txt", []byte("# one\n"+strings.ReplaceAll(line, "=H", "="+digest)))
		if err == nil || !strings.HasPrefix(err.Error(), "r.txt:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

// FuzzRequirements checks that pip is given a pin and hashes, and nothing else.
func FuzzRequirements(f *testing.F) {
	f.Add("a[b]==1 ; os_name == 'posix' \\\n --hash=" + digest)
	for line := range refused {
		f.Add(strings.ReplaceAll(line, "=H", "="+digest))
	}
	f.Fuzz(func(t *testing.T, text string) {
		list, _ := parseRequirements("r.txt", []byte(text))
		for _, r := range list {
			words := strings.Fields(r.String())
			if len(words) < 2 || strings.ContainsAny(words[0], `/\@:;$#`) || words[0][0] == '-' || strings.Count(r.String(), " --hash=sha") != len(words)-1 {
				t.Errorf("pip would read %q", r)
			}
		}
	})
}
