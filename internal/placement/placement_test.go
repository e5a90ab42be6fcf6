package placement_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/lockfile/locktest"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/manifests"
)

const wasm, gvisor, microvm = manifests.Wasm, manifests.GVisor, manifests.MicroVM

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func pair(prefix nkeys.PrefixByte, seed byte) nkeys.KeyPair {
	pair, _ := nkeys.FromRawSeed(prefix, []byte(strings.Repeat(string(seed), 32)))
	return pair
}

var (
	alice, aliceAsAccount = pair(nkeys.PrefixByteUser, 1), pair(nkeys.PrefixByteAccount, 1)
	alicesSpare           = pair(nkeys.PrefixByteUser, 2)
	bob, mallory          = pair(nkeys.PrefixByteUser, 3), pair(nkeys.PrefixByteUser, 4)
)

func keyOf(pair nkeys.KeyPair) lockfile.Key {
	public, _ := pair.PublicKey()
	key, _ := lockfile.ParseKey(public)
	return key
}

// sign returns an approval for each pair. A nil one is unsigned.
func sign(subject lockfile.Subject, pairs ...nkeys.KeyPair) (approvals []lockfile.Approval) {
	for i, pair := range pairs {
		a := lockfile.Approval{By: []string{"alice", "bob"}[i], At: now}
		if pair != nil {
			a, _ = a.Signed(subject, pair)
		}
		approvals = append(approvals, a)
	}
	return approvals
}

// TestOnlyReviewersLowerATier starts from a third-party tool that two
// reviewers have approved for gvisor and, by exception, for wasm.
func TestOnlyReviewersLowerATier(t *testing.T) {
	type entry = lockfile.Entry
	resign := func(e *entry) {
		e.Approvals, e.Exception.Approvals = sign(e.ID(), alice, bob), sign(e.ExceptionID(), alice, bob)
	}
	for name, c := range map[string]struct {
		tamper func(e *entry, p *policy.Policy)
		want   manifests.Tier
	}{
		"untouched":             {func(*entry, *policy.Policy) {}, wasm},
		"a spare key":           {func(e *entry, _ *policy.Policy) { e.Approvals = sign(e.ID(), alicesSpare, bob) }, wasm},
		"unsigned":              {func(e *entry, _ *policy.Policy) { e.Approvals = sign(e.ID(), nil, nil) }, microvm},
		"one signature":         {func(e *entry, _ *policy.Policy) { e.Approvals = sign(e.ID(), alice, nil) }, microvm},
		"a stranger":            {func(e *entry, _ *policy.Policy) { e.Approvals = sign(e.ID(), alice, mallory) }, microvm},
		"one key twice":         {func(e *entry, _ *policy.Policy) { e.Approvals = sign(e.ID(), alice, alice) }, microvm},
		"one key, respelt":      {func(e *entry, _ *policy.Policy) { e.Approvals = sign(e.ID(), alice, aliceAsAccount) }, microvm},
		"one person's two keys": {func(e *entry, _ *policy.Policy) { e.Approvals = sign(e.ID(), alice, alicesSpare) }, microvm},
		"approver renamed":      {func(e *entry, _ *policy.Policy) { e.Approvals[0].By = "carol" }, microvm},
		"moved to another name": {func(e *entry, _ *policy.Policy) { e.Name = "other" }, microvm},
		"other code":            {func(e *entry, _ *policy.Policy) { e.Code = "sha256:2" }, microvm},
		"first-party claimed":   {func(e *entry, _ *policy.Policy) { e.Trust.ThirdParty, e.ApprovedTier = false, wasm }, microvm},
		"grant added":           {func(e *entry, _ *policy.Policy) { e.Grants.Mounts = []string{"keys"} }, microvm},
		"expiry removed":        {func(e *entry, _ *policy.Policy) { e.Expires = time.Time{} }, microvm},
		"exception's signatures used for the approval": {func(e *entry, _ *policy.Policy) { e.Approvals = e.Exception.Approvals }, microvm},
		"approval's signatures used for the exception": {func(e *entry, _ *policy.Policy) { e.Exception.Approvals = e.Approvals }, gvisor},
		"exception unsigned":                           {func(e *entry, _ *policy.Policy) { e.Exception.Approvals = sign("", nil, nil) }, gvisor},
		"exception signed once":                        {func(e *entry, _ *policy.Policy) { e.Exception.Approvals = e.Exception.Approvals[:1] }, gvisor},
		"exception extended":                           {func(e *entry, _ *policy.Policy) { e.Exception.Expires = now.Add(48 * time.Hour) }, gvisor},
		"exception carried to new code": {func(e *entry, _ *policy.Policy) {
			e.Code = "sha256:2"
			e.Approvals = sign(e.ID(), alice, bob)
		}, gvisor},
		"exception expired":         {func(e *entry, _ *policy.Policy) { e.Exception.Expires = now; resign(e) }, gvisor},
		"exception for process":     {func(e *entry, _ *policy.Policy) { e.Exception.Tier = manifests.Process; resign(e) }, gvisor},
		"exception for a command":   {func(e *entry, _ *policy.Policy) { e.Run = manifests.Run{Command: []string{"sh"}}; resign(e) }, gvisor},
		"exception, untrusted code": {func(e *entry, _ *policy.Policy) { e.Trust.RunsUntrustedCode = true; resign(e) }, microvm},
		"tier understated":          {func(e *entry, _ *policy.Policy) { e.ApprovedTier = wasm; resign(e); e.Exception = nil }, gvisor},
		"approval expired":          {func(e *entry, _ *policy.Policy) { e.Expires = now; resign(e) }, microvm},
		"key revoked":               {func(_ *entry, p *policy.Policy) { p.Revoked.Keys = map[lockfile.Key]bool{keyOf(bob): true} }, microvm},
		"approval revoked":          {func(e *entry, p *policy.Policy) { p.Revoked.Digests = map[string]bool{string(e.ID()): true} }, microvm},
		"exception revoked":         {func(_ *entry, p *policy.Policy) { p.Revoked.Exceptions = map[string]bool{"t": true} }, gvisor},
		"floor above exception":     {func(_ *entry, p *policy.Policy) { p.ToolFloors = map[string]manifests.Tier{"t": gvisor} }, gvisor},
	} {
		e := &entry{ApprovedTier: gvisor, Expires: now.Add(time.Hour), Exception: &lockfile.Exception{Tier: wasm, Reason: "r", Expires: now.Add(time.Minute)}}
		e.Name, e.Code, e.Run.Wasm, e.Trust.ThirdParty = "t", "sha256:1", "a.wasm", true
		resign(e)
		p := &policy.Policy{Signatures: 2, Reviewers: map[lockfile.Key]string{keyOf(alice): "alice", keyOf(alicesSpare): "alice", keyOf(bob): "bob"}}
		c.tamper(e, p)
		if got := (placement.Rules{Lock: lockfile.Lock{e.Name: e}, Policy: p}).Place(&e.Pin, now); got.Tier != c.want {
			t.Errorf("%s: got %s (%s), want %s", name, got.Tier, got.Detail, c.want)
		}
	}
}

func TestNothingAnAuthorWritesLowersATier(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	seen := map[manifests.Tier]int{}
	for range 4000 {
		e := &lockfile.Entry{Pin: locktest.Pin(r), Approvals: sign("", nil)}
		e.ApprovedTier = manifests.Select(&e.Manifest, true).Tier
		if r.IntN(3) == 0 {
			e.Exception = &lockfile.Exception{Tier: wasm, Reason: "r", Expires: now.Add(time.Hour), Approvals: e.Approvals}
		}
		rules := placement.Rules{Lock: lockfile.Lock{"t": e}, Policy: &policy.Policy{}}
		approved := rules.Place(&e.Pin, now)
		seen[approved.Tier]++
		if approved.State != placement.Approved || e.Trust.RunsUntrustedCode && approved.Tier != microvm {
			t.Fatalf("%+v is placed %+v", e, approved)
		}

		edited := locktest.Pick(r, locktest.Mutate(r, e.Pin), locktest.Pin(r))
		if edited.Name = locktest.Pick(r, "t", "t", "t", "T"); edited.Equal(&e.Pin) {
			continue
		}
		got := rules.Place(&edited, now)
		grants := got.Manifest.Grants
		if got.State.Reviewed() || got.Tier < max(e.ApprovedTier, manifests.Select(&edited.Manifest, false).Tier) ||
			(e.Trust.ThirdParty || edited.Name != "t") && got.Tier != microvm ||
			grants.Egress != nil || grants.Mounts != nil || edited.Run.Plugin != "" && got.Refusal == "" {
			t.Fatalf("approved %+v\nedited to %+v\nplaced %+v", e, edited, got)
		}
	}
	if len(seen) != 4 {
		t.Errorf("the random tools reach only %v", seen)
	}
}

func TestOwnFolder(t *testing.T) {
	rules := placement.Rules{Policy: &policy.Policy{}, TrustManifests: true}
	pin := lockfile.Pin{Manifest: manifests.Manifest{Name: "t", Run: manifests.Run{Wasm: "a"}}}
	if got := rules.Place(&pin, now); got.Tier != wasm || got.State != placement.Trusted {
		t.Errorf("first-party: %+v", got)
	}
	pin.Trust.ThirdParty = true
	if got := rules.Place(&pin, now); got.Tier != microvm || got.State != placement.Unreviewed {
		t.Errorf("third-party: %+v", got)
	}
}

func TestPluginNeedsThePolicysLeave(t *testing.T) {
	pin := lockfile.Pin{Manifest: manifests.Manifest{Name: "t", Run: manifests.Run{Plugin: "a"}}}
	all := []manifests.Tier{manifests.Process, wasm, gvisor, microvm}
	for p, allowed := range map[*policy.Policy]bool{{}: false, {AllowedTiers: all}: true, {AllowedTiers: all, Floor: wasm}: false} {
		if got := (placement.Rules{Policy: p, TrustManifests: true}).Place(&pin, now); (got.Refusal == "") != allowed {
			t.Errorf("under %+v: %+v", p, got)
		}
	}
}
