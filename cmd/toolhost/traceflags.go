package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/toolhost/toolhost/internal/tracing"
)

// traceFlags say where spans go. OpenTelemetry's own variables set the rest.
type traceFlags struct{ endpoint string }

func (f *traceFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.endpoint, "otlp", "", "send spans to the OTLP/HTTP collector at `URL` ($OTEL_EXPORTER_OTLP_ENDPOINT)")
}

// open returns no observer unless a collector is named. Flush sends the spans that are left.
func (f *traceFlags) open(worker string, logger *slog.Logger) (spans observer, flush func(), err error) {
	var options []otlptracehttp.Option
	switch {
	case f.endpoint != "":
		u, err := url.Parse(f.endpoint)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
			return nil, nil, usageError(errors.New("--otlp is not a collector's URL; write it like http://127.0.0.1:4318"))
		}
		options = append(options, otlptracehttp.WithEndpointURL(u.JoinPath(missingPath(u)).String()))
	case otelSetting("EXPORTER_OTLP_TRACES_ENDPOINT")+otelSetting("EXPORTER_OTLP_ENDPOINT") == "",
		otelSetting("SDK_DISABLED") == "true", otelSetting("TRACES_EXPORTER") == "none":
		return nil, func() {}, nil
	case cmp.Or(otelSetting("EXPORTER_OTLP_TRACES_PROTOCOL"), otelSetting("EXPORTER_OTLP_PROTOCOL")) == "grpc":
		logger.Warn("no spans are sent, as OTEL_EXPORTER_OTLP_PROTOCOL asks for gRPC; name the collector's HTTP port with --otlp")
		return nil, func() {}, nil
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("OpenTelemetry", "error", err) }))
	exporter, err := otlptracehttp.New(context.Background(), options...)
	if err != nil {
		return nil, nil, usageError(fmt.Errorf("the OpenTelemetry settings: %w", err))
	}
	service, err := resource.New(context.Background(), resource.WithAttributes(
		attribute.String("service.name", "toolhost"), attribute.String("service.version", version()), attribute.String("service.instance.id", worker),
	), resource.WithFromEnv())
	if err != nil {
		return nil, nil, usageError(fmt.Errorf("the OpenTelemetry settings: %w", err))
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return tracing.Observer(provider, otelSetting("TRACES_SAMPLER") != ""), func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			logger.Warn("the last spans were not sent", "error", err)
		}
	}, nil
}

// missingPath lets --otlp be the collector's address or its whole URL for traces.
func missingPath(u *url.URL) string {
	if strings.HasSuffix(u.Path, "/v1/traces") {
		return ""
	}
	return "v1/traces"
}

func otelSetting(name string) string {
	return strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_" + name)))
}
