package jobs

import (
	"strings"
	"testing"

	"github.com/toolhost/toolhost/worker/client"
)

const (
	firstRecord = `{"format":1,"id":"job_0","tool":"t","state":"succeeded","attempts":1,"submitted":"2026-01-02T03:04:05Z",` +
		`"caller":"alice","ticket":"T","idempotent":true,"output":"eyB9","call_id":"c","tier":"gvisor","fuel":7}`
	firstTicket = `{"format":1,"ticket":"T","job":"job_0","caller":"alice","tool":"t","min_tier":"gvisor","input":"eyB9","submitted":"2026-01-02T03:04:05Z"}`
)

func TestFormatOneStaysReadable(t *testing.T) {
	for text, into := range map[string]any{firstRecord: &record{}, firstTicket: &ticket{}} {
		if err := decode([]byte(text), into); err != nil || string(encode(into)) != text {
			t.Errorf("got %s, %v", encode(into), err)
		}
		if err := decode([]byte(strings.Replace(text, "1", "2", 1)), into); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("a newer format: %v", err)
		}
	}
}

func FuzzNoTicketReopensAJob(f *testing.F) {
	f.Add(firstRecord, firstTicket)
	f.Add(`{"format":1,"state":"running"}`, `{"format":1,"ticket":"U","min_tier":"x"}`)
	f.Fuzz(func(t *testing.T, recordText, ticketText string) {
		var r record
		var queued ticket
		if decode([]byte(recordText), &r) != nil || decode([]byte(ticketText), &queued) != nil {
			return
		}
		_, _ = queued.request()
		before := r.State
		if queued.enlist(&r); r.State != before && (before != "" || r.State != client.Queued) {
			t.Errorf("%q became %q", before, r.State)
		}
	})
}
