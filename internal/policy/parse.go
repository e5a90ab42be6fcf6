package policy

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/manifests"
)

const maxSize = 8 << 20

var (
	digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	callerPattern = regexp.MustCompile(`^[^\s.*>]{1,256}$`)
)

// Read reads a policy file. No name means no file, and gives the zero Policy.
func Read(path string) (*Policy, error) {
	if path == "" {
		return &Policy{}, nil
	}
	data, err := yamlfile.ReadFile(os.OpenFile, path, maxSize)
	if err != nil {
		return nil, &yamlfile.Error{Path: path, Message: fmt.Sprintf("cannot read the policy: %v", yamlfile.Cause(err)), Err: err}
	}
	return Parse(path, data)
}

// Parse reads a policy's text. Paths in it start from the folder of path.
func Parse(path string, data []byte) (*Policy, error) {
	root, err := yamlfile.Parse(path, data)
	if err != nil {
		return nil, err
	}
	if !root.IsSet() {
		root.Failf(`the policy is empty; if it is meant to have no rules, write "toolhost: 1"`)
	}
	root.Format(1)
	f := fields(root, "toolhost", "floor", "tools", "callers", "allow_anonymous", "allowed_tiers", "allow_emulation", "limits", "ceilings",
		"unreviewed", "reviewers", "signatures", "revoked", "mounts", "plugins", "egress", "secrets", "audit")
	p := &Policy{
		Floor:            tier(f["floor"]),
		ToolFloors:       map[string]manifests.Tier{},
		Callers:          parseCallers(f["callers"], f["allow_anonymous"]),
		AllowEmulation:   f["allow_emulation"].Bool(),
		Limits:           parseLimits(f["limits"]),
		Ceilings:         parseCeilings(f["ceilings"]),
		RefuseUnreviewed: f["unreviewed"].Choice("isolate", "refuse") == 1,
		Revoked:          parseRevoked(f["revoked"]),
		Mounts:           parseMounts(f["mounts"], filepath.Dir(path)),
		Plugins:          parsePlugins(f["plugins"], filepath.Dir(path)),
		Audit:            parseAudit(f["audit"]),
		Egress:           parseEgress(f["egress"], filepath.Dir(path)),
		Secrets:          parseSecrets(f["secrets"], filepath.Dir(path)),
	}
	for _, tool := range entries(f["tools"]) {
		p.ToolFloors[name(tool.Value, tool.Key)] = parseFloor(tool.Value)
	}
	for _, item := range items(f["allowed_tiers"]) {
		p.AllowedTiers = append(p.AllowedTiers, tier(item))
	}
	if f["allowed_tiers"].IsSet() && !slices.ContainsFunc(p.AllowedTiers, func(t manifests.Tier) bool { return t >= p.Floor }) {
		f["allowed_tiers"].Failf("no tool could run; list a tier that is no weaker than the floor")
	}
	p.parseReviewers(f["reviewers"], f["signatures"])
	if err := root.Err(); err != nil {
		return nil, err
	}
	return p, nil
}

// filled refuses a key with nothing after it. That is how a file looks when it is cut short, and it must not read as "no rule".
func filled(v yamlfile.Value) yamlfile.Value {
	if v.IsBlank() {
		v.Failf("has no value; give it one, or remove it")
	}
	return v
}

func entries(v yamlfile.Value) []yamlfile.Entry {
	all := v.Entries()
	for _, entry := range all {
		filled(entry.Value)
	}
	return all
}

func items(v yamlfile.Value) []yamlfile.Value {
	all := v.List()
	for _, item := range all {
		filled(item)
	}
	return all
}

func fields(v yamlfile.Value, keys ...string) map[string]yamlfile.Value {
	f := v.Fields(keys...)
	entries(v)
	return f
}

func tier(v yamlfile.Value) manifests.Tier { return yamlfile.As(v, manifests.ParseTier, 0) }

func name(v yamlfile.Value, text string) string {
	if !manifests.ValidName(text) {
		v.Failf("%.80q is not a name; use 1 to 48 letters, digits, _ and -", text)
	}
	return text
}

func parseFloor(v yamlfile.Value) manifests.Tier {
	if v.IsScalar() {
		v.Failf("write its rules as in {floor: gvisor}")
	}
	return tier(fields(v, "floor")["floor"])
}

func parseLimits(v yamlfile.Value) manifests.Limits {
	f := fields(v, "fuel", "memory", "timeout", "output", "cpu", "processes", "scratch")
	limits := manifests.Limits{
		Fuel:      uint64(f["fuel"].Count(0)),
		Memory:    f["memory"].Size(0),
		Timeout:   f["timeout"].Duration(0),
		Output:    f["output"].Size(0),
		CPU:       yamlfile.As(f["cpu"], units.ParseCores, 0),
		Processes: int(min(f["processes"].Count(0), math.MaxInt32)),
		Scratch:   f["scratch"].Size(0),
	}
	for _, key := range []string{"memory", "scratch"} {
		if size := f[key].Size(math.MaxInt64); size < 64<<10 {
			f[key].Failf("%s is less than 64 KiB; give a size with its unit, such as 256MiB", units.Size(size))
		}
	}
	return limits
}

func parseCeilings(v yamlfile.Value) Ceilings {
	f := fields(v, "input", "output", "log", "files", "manifest", "module", "folder", "json_depth")
	size := func(key string) int64 {
		if f[key].Size(0) > 1<<40 {
			f[key].Failf("must be at most 1 TiB")
		}
		return f[key].Size(0)
	}
	// Go's JSON decoder stops there.
	if f["json_depth"].Count(0) > 10_000 {
		f["json_depth"].Failf("must be at most 10000")
	}
	return Ceilings{
		Input: size("input"), Output: size("output"), Log: size("log"), Files: size("files"),
		Manifest: size("manifest"), Module: size("module"), Folder: size("folder"),
		JSONDepth: int(f["json_depth"].Count(0)),
	}
}

func (p *Policy) parseReviewers(v, signatures yamlfile.Value) {
	p.Reviewers = map[lockfile.Key]string{}
	if v.IsSet() && !v.IsMapping() {
		v.Failf("give each reviewer's name and public key, as in {alice: UABC...}")
	}
	people := entries(v)
	for _, person := range people {
		keys := items(person.Value)
		if len(keys) == 0 || person.Key == "" {
			person.Failf("give a name and at least one public key")
		}
		for _, item := range keys {
			key := yamlfile.As(item, lockfile.ParseKey, lockfile.Key{})
			if owner, taken := p.Reviewers[key]; taken {
				item.Failf("this key is already %.60q's; one key is one reviewer", owner)
			}
			p.Reviewers[key] = person.Key
		}
	}
	if v.IsSet() && len(people) == 0 {
		v.Failf("names nobody; remove it to count unsigned approvals")
	}
	needed := signatures.Count(0)
	if p.Signatures = int(needed); needed > int64(len(people)) {
		signatures.Failf("%d are needed, but reviewers names %d; add their keys", needed, len(people))
	}
}

func parseRevoked(v yamlfile.Value) Revoked {
	f := fields(v, "keys", "digests", "exceptions")
	r := Revoked{Keys: map[lockfile.Key]bool{}, Digests: map[string]bool{}, Exceptions: map[string]bool{}}
	for _, item := range items(f["keys"]) {
		r.Keys[yamlfile.As(item, lockfile.ParseKey, lockfile.Key{})] = true
	}
	for _, item := range items(f["digests"]) {
		digest := "sha256:" + strings.TrimPrefix(strings.ToLower(item.String()), "sha256:")
		if !digestPattern.MatchString(digest) {
			item.Failf("%.80q is not a whole digest; copy sha256: and all 64 digits from the lock", item.String())
		}
		r.Digests[digest] = true
	}
	for _, item := range items(f["exceptions"]) {
		r.Exceptions[name(item, item.String())] = true
	}
	return r
}

func parseMounts(v yamlfile.Value, base string) map[string]string {
	mounts := map[string]string{}
	for _, mount := range entries(v) {
		folder := mount.String()
		if folder == "" || folder[0] == '~' {
			mount.Failf("give a folder's path, absolute or from the policy's own folder")
		}
		if !filepath.IsAbs(folder) {
			folder = filepath.Join(base, folder)
		}
		folder, err := filepath.Abs(folder)
		if err != nil {
			mount.Failf("%v", err)
		}
		mounts[name(mount.Value, mount.Key)] = folder
	}
	return mounts
}
