// Package tracing turns calls into OpenTelemetry spans. It builds them once a
// call has ended, from its times, so a call that is not traced pays one comparison.
package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
)

// Observer returns a function for [host.Config.Observe]. A call's span continues its
// traceparent. Calls with none, or a malformed one, begin a trace only if roots is set.
// No span holds an input, a result or an error's message.
func Observer(provider trace.TracerProvider, roots bool) func(host.Request, host.Result, *tiers.Error) {
	tracer := provider.Tracer("github.com/toolhost/toolhost")
	return func(req host.Request, result host.Result, failure *tiers.Error) {
		if req.TraceParent == "" && !roots {
			return
		}
		ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": req.TraceParent})
		if roots || trace.SpanContextFromContext(ctx).IsValid() {
			record(ctx, tracer, req.Caller, &result, failure)
		}
	}
}

func record(ctx context.Context, tracer trace.Tracer, caller string, result *host.Result, failure *tiers.Error) {
	name, times := "execute_tool", result.Times
	if result.Profile != nil { // a name of the caller's own making must not become a span's
		name += " " + result.Profile.Manifest.Name
	}
	ctx, span := tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(times.Start))
	defer span.End(trace.WithTimestamp(times.Start.Add(times.Total)))
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(
		attribute.String("gen_ai.operation.name", "execute_tool"),
		attribute.String("toolhost.call.id", result.ID),
		attribute.String("toolhost.caller", caller),
	)
	if p := result.Profile; p != nil {
		span.SetAttributes(
			attribute.String("gen_ai.tool.name", p.Manifest.Name),
			attribute.String("toolhost.tool.version", p.Manifest.Version),
			attribute.String("toolhost.tool.digest", p.Digest),
		)
	}
	if failure != nil {
		span.SetAttributes(attribute.String("error.type", string(failure.Code)))
		span.SetStatus(codes.Error, string(failure.Code)) // a message can quote the input
	}
	child := func(name string, after, lasted time.Duration, describe func(trace.Span)) {
		_, part := tracer.Start(ctx, name, trace.WithTimestamp(times.Start.Add(after)))
		describe(part)
		part.End(trace.WithTimestamp(times.Start.Add(after + lasted)))
	}
	if times.Queued > 0 {
		child("queue", 0, times.Queued, func(trace.Span) {})
	}
	if result.Tier != 0 {
		span.SetAttributes(attribute.String("toolhost.tier", result.Tier.String()))
		child("run "+result.Tier.String(), times.Before, times.Ran, func(run trace.Span) { describeRun(run, result) })
	}
}

func describeRun(run trace.Span, result *host.Result) {
	run.SetAttributes(
		attribute.Int64("toolhost.fuel", int64(result.Fuel)),
		attribute.Int64("toolhost.memory", result.Memory),
		attribute.Bool("toolhost.warm", result.Warm),
	)
	// A decision has a length but no time, so all are put at the run's end.
	end := trace.WithTimestamp(result.Times.Start.Add(result.Times.Before + result.Times.Ran))
	for _, d := range result.Egress {
		run.AddEvent("egress", end, trace.WithAttributes(
			attribute.String("http.request.method", d.Method),
			attribute.String("url.full", d.URL),
			attribute.Int("http.response.status_code", d.Status),
			attribute.Bool("toolhost.egress.allowed", d.Allowed),
			attribute.Int64("toolhost.egress.us", d.Microseconds),
		))
	}
}
