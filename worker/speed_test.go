package worker_test

import (
	"context"
	"runtime"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
	"github.com/toolhost/toolhost/worker"
)

// BenchmarkOverhead sets the worker and the host, over a tier that takes no time, beside a bare echo.
func BenchmarkOverhead(b *testing.B) {
	url := natstest.Start(b, nil).ClientURL()
	serving, conn := natstest.Connect(b, url), natstest.Connect(b, url)
	if _, err := serving.Subscribe("echo", func(msg *nats.Msg) { _ = msg.Respond(msg.Data) }); err != nil {
		b.Fatal(err)
	}
	startWorker(b, serving, host.Config{}, worker.Config{})
	input := []byte(`{"text":"` + strings.Repeat("word ", 20) + `"}`)
	for _, subject := range []string{"echo", "tools.call.quick"} {
		call := func(b *testing.B) {
			if reply, err := conn.RequestWithContext(context.Background(), subject, input); err != nil || len(reply.Data) != len(input) {
				b.Error(reply, err)
			}
		}
		b.Run("one/"+subject, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				call(b)
			}
		})
		b.Run("many/"+subject, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(max(1, 64/runtime.GOMAXPROCS(0)))
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					call(b)
				}
			})
		})
	}
}
