package review_test

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/toolhost/toolhost/internal/changes"
	"github.com/toolhost/toolhost/internal/faketier"
	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/manifests"
)

func survey(t testing.TB, dir string) *review.Survey {
	t.Helper()
	s, err := review.Read(dir, manifests.Reader{})
	if err != nil || s.Err() != nil {
		t.Fatal(err, s.Err())
	}
	return s
}

func TestExpiryForcesAFreshReview(t *testing.T) {
	dir, lock, day := t.TempDir(), lockfile.Lock{}, 24*time.Hour
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	faketier.WriteTool(t, dir, "a", "name: a")
	approve := func(d review.Decision) {
		t.Helper()
		if _, err := review.Approve(lock, survey(t, dir), d); err != nil {
			t.Fatal(err)
		}
	}
	problems := func(at time.Time) string {
		return review.Compare(survey(t, dir), placement.Rules{Lock: lock, Policy: &policy.Policy{}}, at).Lines()
	}
	approve(review.Decision{By: "alice", Now: start, Expires: new(start.Add(90 * day))})
	if before, after := problems(start.Add(90*day-1)), problems(start.Add(90*day)); before != "" || !strings.Contains(after, "expired at 2030-04-01") {
		t.Errorf("before the expiry %q, and after it %q", before, after)
	}

	// Neither a renewal nor a change drops the expiry unasked.
	approve(review.Decision{By: "bob", Now: start.Add(100 * day)})
	if e := lock["a"]; !e.Expires.Equal(start.Add(190*day)) || len(e.Approvals) != 1 {
		t.Errorf("renewed as %+v", e)
	}
	faketier.WriteTool(t, dir, "a", "name: a\nversion: 2")
	approve(review.Decision{By: "bob", Now: start.Add(110 * day)})
	if e := lock["a"]; !e.Expires.Equal(start.Add(200 * day)) {
		t.Errorf("changed to %+v", e)
	}
}

func TestLongMarkdownSaysThatItIsCut(t *testing.T) {
	report := &review.Report{Against: "tools.lock"}
	for i := range 100 {
		report.Findings = append(report.Findings, review.Finding{Name: fmt.Sprint("t", i), Changes: changes.List{
			{Effect: changes.Neither, Text: strings.Repeat("x", 5000)}, {Effect: changes.Widens, Text: "now imports a"},
		}})
	}
	var out strings.Builder
	err := report.WriteMarkdown(&out)
	if text := out.String(); err != nil || len(text) > 65536 || strings.Count(text, "now imports a") != 100 || !strings.Contains(text[:300], "incomplete") {
		t.Errorf("%d bytes, %v: %.400s", len(text), err, text)
	}
}

// BenchmarkReview reads a signed lock and its tools, a tenth of them changed, and writes the report.
func BenchmarkReview(b *testing.B) {
	const manifest = `name: t%d
description: Look an item up.
input_schema: {type: object, properties: {id: {type: string, maxLength: %[1]d}}, required: [id]}
grants: {egress: [{host: api.example.com, paths: [/v1/items/], secret: token}]}
`
	key, _ := nkeys.CreateUser()
	for _, count := range []int{250, 1000, 4000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			dir := b.TempDir()
			path := filepath.Join(dir, "tools.lock")
			for i := range count {
				faketier.WriteTool(b, dir, fmt.Sprint(i), fmt.Sprintf(manifest, i))
			}
			if err := lockfile.Update(b.Context(), path, func(lock lockfile.Lock) error {
				_, err := review.Approve(lock, survey(b, dir), review.Decision{By: "alice", Key: key, Now: time.Now()})
				return err
			}); err != nil {
				b.Fatal(err)
			}
			for i := range count / 10 {
				faketier.WriteTool(b, dir, fmt.Sprint(i), fmt.Sprintf(manifest, i)+"limits: {memory: 1GiB}")
			}
			for b.Loop() {
				lock, err := lockfile.Read(path)
				report := review.Compare(survey(b, dir), placement.Rules{Lock: lock, Policy: &policy.Policy{}}, time.Now())
				if err != nil || report.WriteText(io.Discard) != nil || len(report.Findings) != count/10 {
					b.Fatal(len(report.Findings), err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*count), "us/tool")
		})
	}
}
