package policy_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
)

// key spells the public key whose bytes are all n, as a user's or an account's.
func key(prefix nkeys.PrefixByte, n byte) (string, lockfile.Key) {
	raw := []byte(strings.Repeat(string(n), 32))
	text, _ := nkeys.Encode(prefix, raw)
	return string(text), lockfile.Key(raw)
}

var (
	alice, aliceKey   = key(nkeys.PrefixByteUser, 1)
	aliceAsAccount, _ = key(nkeys.PrefixByteAccount, 1)
	bob, bobKey       = key(nkeys.PrefixByteUser, 2)
	digest            = "sha256:" + strings.Repeat("ab", 32)

	everyKey = `toolhost: 1
floor: gVisor
tools: {pdf: {floor: microvm}}
callers: {intern: {floor: microVM}, "*": {floor: wasm}}
allowed_tiers: [gvisor, microvm]
limits: {fuel: 1e9, memory: 1 GB, timeout: 1m, output: 1MiB, cpu: 2, processes: 10, scratch: 1GiB}
ceilings: {input: 1KiB, output: 2KiB, log: 3KiB, files: 4KiB, manifest: 5KiB, module: 6KiB, folder: 7KiB, json_depth: 8}
unreviewed: refuse
signatures: 2
reviewers: {alice: ` + alice + `, bob: [` + bob + `]}
revoked: {keys: [` + aliceAsAccount + `], digests: [` + strings.ToUpper(digest[7:]) + `], exceptions: [pdf]}
mounts: {reference: data/ref}
egress:
  allow_private: [10.1.2.3/16]
  resolve: {API.example.com: 10.1.2.3}
`
)

func TestEveryKey(t *testing.T) {
	dir := t.TempDir()
	want := &policy.Policy{
		Floor: manifests.GVisor, ToolFloors: map[string]manifests.Tier{"pdf": manifests.MicroVM},
		Callers:      policy.Callers{Named: map[string]*policy.Caller{"intern": {Floor: manifests.MicroVM}}, Others: policy.Caller{Floor: manifests.Wasm}, RefuseAnonymous: true},
		AllowedTiers: []manifests.Tier{manifests.GVisor, manifests.MicroVM},
		Limits:       manifests.Limits{Fuel: 1e9, Memory: 1 << 30, Timeout: time.Minute, Output: 1 << 20, CPU: 2, Processes: 10, Scratch: 1 << 30},
		Ceilings: policy.Ceilings{
			Input: 1 << 10, Output: 2 << 10, Log: 3 << 10, Files: 4 << 10, Manifest: 5 << 10, Module: 6 << 10, Folder: 7 << 10, JSONDepth: 8,
		},
		RefuseUnreviewed: true, Signatures: 2, Reviewers: map[lockfile.Key]string{aliceKey: "alice", bobKey: "bob"},
		Revoked: policy.Revoked{Keys: map[lockfile.Key]bool{aliceKey: true}, Digests: map[string]bool{digest: true}, Exceptions: map[string]bool{"pdf": true}},
		Audit:   policy.Audit{Tools: map[string]bool{}, Callers: map[string]bool{}},
		Mounts:  map[string]string{"reference": filepath.Join(dir, "data", "ref")},
		Egress: policy.Egress{
			AllowPrivate: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")},
			Resolve:      map[string][]netip.Addr{"api.example.com": {netip.MustParseAddr("10.1.2.3")}},
		},
	}
	for _, text := range []string{everyKey, "\ufeff" + strings.ReplaceAll(everyKey, "\n", "\r\n")} {
		if got, err := policy.Parse(filepath.Join(dir, "policy.yaml"), []byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf(" got %+v, %v\nwant %+v", got, err, want)
		}
	}
}

func TestFaults(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "the policy is empty",
		"# floor: gvisor":                      "the policy is empty",
		"toolhost: 2\nnew: 1":                  "p:1: toolhost: the file has format 2",
		"toolhost: 1\nflor: gvisor":            `p:2: unknown key "flor"; did you mean "floor"?`,
		"floor: gvi":                           "unknown tier",
		"floor:":                               "floor: has no value",
		"reviewers:\n":                         "reviewers: has no value",
		"tools:\n  pdf:\n    floor:":           "p:3: tools.pdf.floor: has no value",
		"revoked:\n  keys:\n    -":             "has no value",
		"floor: gvisor\nfloor: wasm":           "already on line 1",
		"floor: gvisor\n=======\n":             "half merged",
		"floor: gvisor\n---\nfloor: wasm":      "second YAML document",
		"tools: {pdf: microvm}":                "as in {floor: gvisor}",
		"tools: {'pdf*': {floor: microvm}}":    "is not a name",
		"callers: {a.b: {}}":                   "one token",
		"allowed_tiers: []":                    "no tool could run",
		"floor: microvm\nallowed_tiers: wasm":  "no tool could run",
		"limits: {memory: 512}":                "give a size with its unit",
		"unreviewed: allow":                    "use one of isolate, refuse",
		"reviewers: {}":                        "names nobody",
		"reviewers: [" + alice + "]":           "name and public key",
		"reviewers: {a: " + alice[:55] + "}":   "not a public nkey",
		"reviewers: {a: SUAAAA}":               "secret seed",
		"signatures: 2":                        "reviewers names 0",
		"signatures: 0":                        "more than zero",
		"revoked: {digests: [sha256:abab]}":    "not a whole digest",
		"mounts: {a: ~/data}":                  "give a folder's path",
		"egress: {allow_private: [10.1.2.3]}":  "not a CIDR",
		"egress: {resolve: {a: '1.2.3.4:80'}}": "not an IP address",
		"egress: {resolv: {}}":                 `did you mean "resolve"?`,
		"reviewers: {a: " + alice + ", b: " + aliceAsAccount + "}":    `already "a"'s`,
		"signatures: 2\nreviewers: {a: [" + alice + ", " + bob + "]}": "reviewers names 1",
	} {
		if got, err := policy.Parse("p", []byte(text)); got != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey)
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := policy.Parse("p", []byte(text)); (p == nil) == (err == nil) || p != nil && p.Signatures > len(p.Reviewers) {
			t.Errorf("got %+v, %v", p, err)
		}
	})
}

func TestTheManualsExample(t *testing.T) {
	page, err := os.ReadFile("../../docs/review.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	if _, err := policy.Parse("review.md", []byte(example)); err != nil {
		t.Error(err)
	}
}
