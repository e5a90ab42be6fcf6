package audit

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// sample has every kind of item.
func sample() *batch {
	result := host.Result{
		ID: "c0ffee", Output: []byte(`[2]`), Tier: manifests.GVisor, Fuel: 3, Memory: 4, Warm: true, Emulated: true,
		Times:  host.Times{Start: time.Unix(1_800_000_000, 0), Queued: 5000, Ran: 6000, Total: 12_500},
		Egress: []egress.Decision{{Method: "GET", URL: "https://example.com/a", Allowed: true, Status: 200, Microseconds: 7}},
		Profile: &host.Profile{
			Manifest: manifests.Manifest{Version: "1.0.0", Deterministic: true}, Digest: "sha256:ab", Review: "approved",
			Selection: manifests.Selection{Tier: manifests.Wasm, Reasons: []manifests.Reason{{Tier: manifests.Wasm, Why: "is pure"}}},
		},
	}
	b := newBatch("w1", nil)
	var whole, secret entry
	whole.describe(&host.Request{Tool: "t", Caller: "alice", Input: []byte(`[1]`), TraceParent: "00-1"}, &result, nil, 100)
	b.add(&whole)
	secret.describe(&host.Request{Tool: "u"}, &host.Result{ID: "decade", Confidential: true, Times: result.Times}, tiers.Errorf(tiers.UnknownTool, "no"), 100)
	b.add(&secret)
	b.addGap(gap{9, 1e18, 2e18})
	return b
}

// The files were written by the first version, and every later one must read them.
func TestFormat1StaysReadable(t *testing.T) {
	spooled, err := os.ReadFile("testdata/format1.spool")
	want, wantErr := os.ReadFile("testdata/format1.json")
	if err != nil || wantErr != nil {
		t.Fatal(err, wantErr)
	}
	batches, whole := readSegment(spooled)
	if !whole || len(batches) != 1 {
		t.Fatalf("got %d batches, whole: %v", len(batches), whole)
	}
	for _, packed := range [][]byte{batches[0], sample().pack(nil)} {
		records, err := Decode(packed, Filter{})
		if got, _ := json.MarshalIndent(records, "", "  "); err != nil || string(got)+"\n" != string(want) {
			t.Errorf("got %s, %v", got, err)
		}
	}
	if _, err := Decode([]byte{Format + 1, 0}, Filter{}); err == nil || !strings.Contains(err.Error(), "use a newer one") {
		t.Errorf("a later format: got %v", err)
	}
}

func TestAnyInputMakesReadableJSON(t *testing.T) {
	deep := strings.Repeat("[", 9999) + strings.Repeat("]", 9999)
	for input, key := range map[string]string{
		"{\n\"a\": \"<\\\"" + strings.Repeat("[", 99) + "\"}": "json", "{": "text", deep: "text", "\"\xff\"": "base64",
	} {
		text, err := json.Marshal([]Record{{Input: &Data{Bytes: []byte(input)}}})
		var read []struct{ Input map[string]any }
		if err != nil || json.Unmarshal(text, &read) != nil || read[0].Input[key] == nil {
			t.Errorf("%.20q: got %.200s, %v; want it under %q", input, text, err, key)
		}
	}
}

func FuzzDecode(f *testing.F) {
	raw := sample().raw
	for end := 0; end <= len(raw); end += 1 + len(raw)%7 {
		f.Add(raw[:end])
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		readSegment(append([]byte(segmentHead), raw...))
		packed := append([]byte{Format}, s2.Encode(nil, raw)...)
		records, err := Decode(packed, Filter{})
		if _, err := json.Marshal(records); err != nil {
			t.Fatal(err)
		}
		if _, splitErr := split(packed, 100); (err == nil) != (splitErr == nil) {
			t.Fatalf("Decode: %v, split: %v", err, splitErr)
		}
	})
}
