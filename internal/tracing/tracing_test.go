package tracing_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/internal/tracing"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

const traceID, parentID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"

var call = host.Result{
	ID: "c0ffee", Tier: manifests.GVisor, Output: []byte(`"salary"`), Profile: &host.Profile{Manifest: manifests.Manifest{Name: "t"}},
	Times:  host.Times{Start: time.Unix(100, 0), Queued: time.Second, Before: 2 * time.Second, Ran: 3 * time.Second, Total: 6 * time.Second},
	Egress: []egress.Decision{{Method: "GET", URL: "https://example.com/a"}},
}

func spansOf(traceParent string, roots bool, failure *tiers.Error) tracetest.SpanStubs {
	kept := tracetest.NewInMemoryExporter()
	observe := tracing.Observer(sdktrace.NewTracerProvider(sdktrace.WithSyncer(kept), sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.AlwaysSample()))), roots)
	observe(host.Request{Tool: "t", Input: []byte(`"salary"`), TraceParent: traceParent}, call, failure)
	return kept.GetSpans()
}

func TestSpansContinueTheCallersTrace(t *testing.T) {
	spans := spansOf("00-"+traceID+"-"+parentID+"-01", false, tiers.Errorf(tiers.ToolError, "bad salary"))
	var got []string
	for _, s := range spans {
		got = append(got, fmt.Sprint(s.Name, " ", s.StartTime.Unix(), "-", s.EndTime.Unix(), " ", len(s.Events)))
		if text := fmt.Sprint(s.Attributes, s.Status, s.Events); s.SpanContext.TraceID().String() != traceID || strings.Contains(text, "salary") {
			t.Errorf("%s is in trace %s, with %s", s.Name, s.SpanContext.TraceID(), text)
		}
	}
	if got, want := strings.Join(got, ", "), "queue 100-101 0, run gvisor 102-105 1, execute_tool t 100-106 0"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	if whole := spans[2]; whole.Parent.SpanID().String() != parentID || spans[1].Parent.SpanID() != whole.SpanContext.SpanID() || whole.Status.Code != codes.Error {
		t.Errorf("got %+v", whole)
	}
}

func TestWhichCallsAreTraced(t *testing.T) {
	for _, c := range []struct {
		traceParent   string
		roots, traced bool
	}{
		{"", false, false}, {"", true, true}, {"nonsense", false, false}, {"nonsense", true, true}, {"00-" + traceID + "-" + parentID + "-00", true, false},
	} {
		if spans := spansOf(c.traceParent, c.roots, nil); (len(spans) > 0) != c.traced {
			t.Errorf("%+v: got %d spans", c, len(spans))
		}
	}
}
