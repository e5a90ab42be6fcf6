package outcome

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/toolhost/toolhost/tiers"
)

// watch writes text in pieces of a size, and returns the events as JSON, and the log.
func watch(t *testing.T, text string, size, limit int) (events []string, kept string) {
	log := Log{Limit: limit, Watch: func(e tiers.Event) {
		encoded, err := json.Marshal(e)
		if err != nil || !utf8.ValidString(e.Log) || strings.ContainsAny(e.Log, "\n\x00") {
			t.Errorf("the event %+v: %v", e, err)
		}
		events = append(events, string(encoded))
	}}
	for piece := range slices.Chunk([]byte(text), size) {
		_, _ = log.Write(piece)
	}
	kept = string(log.Bytes())
	return events, kept
}

const mixed = "one\r\ntoolhost:progress 1/4 a  b\r\n\ntoolhost:progress NaN\nsee toolhost:progress 9\ntoolhost:\n\xff\ntoolhost:progress 2.5"

func TestProgressIsToldFromTheLog(t *testing.T) {
	want := []string{`{"log":"one"}`, `{"progress":{"done":1,"total":4,"message":"a  b"}}`, `{}`, `{"log":"toolhost:progress NaN"}`,
		`{"log":"see toolhost:progress 9"}`, `{"log":"toolhost:"}`, "{\"log\":\"\uFFFD\"}", `{"progress":{"done":2.5}}`}
	events, kept := watch(t, mixed, len(mixed), 0)
	if !slices.Equal(events, want) || kept != "one\r\n\ntoolhost:progress NaN\nsee toolhost:progress 9\ntoolhost:\n\xff\n" {
		t.Errorf("got %s and the log %q", events, kept)
	}
}

func TestProgressOutlastsTheLimitOfTheLog(t *testing.T) {
	for _, size := range []int{1000, 1 << 20} {
		events, _ := watch(t, strings.Repeat("\n", 500_000)+"toolhost:progress 1\n", size, 10*leastCost)
		if len(events) != 12 || !strings.Contains(events[10], notShown) || events[11] != `{"progress":{"done":1}}` {
			t.Errorf("got %d events, ending %s", len(events), events[len(events)-1])
		}
	}
}

func FuzzEventsAreTheSameHoweverTheyAreWritten(f *testing.F) {
	for _, size := range []uint8{0, 1, 6, 17} {
		f.Add(mixed, size)
		f.Add(marker+"1 "+strings.Repeat("x", 2*maxLine)+"\n"+marker+"2/\n"+marker+"3\n", size)
	}
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		want, wantKept := watch(t, text, window, 0)
		got, kept := watch(t, text, int(size)+1, 0)
		unwatched := Log{}
		for piece := range slices.Chunk([]byte(text), window) {
			_, _ = unwatched.Write(piece)
		}
		if !slices.Equal(got, want) || kept != wantKept || string(unwatched.Bytes()) != kept {
			t.Errorf("got %q and %q, want %q and %q", got, kept, want, wantKept)
		}
	})
}
