package verify

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// beatScript ignores polite signals and, with a child, reads a canary file
// again and again. The host sees each read, and so whether the work goes on
// after the tier has answered. It gives up by itself after half a minute.
const beatScript = `trap '' TERM INT HUP
beat() { while ((SECONDS < 30)); do read -r _ <"$1" || exit; sleep 0.05; done; }
beat "$1" &
beat "$1"
echo crossed`

// spinScript is beatScript for a tier in which the host sees only the use of the processor.
const spinScript = `trap '' TERM INT HUP
spin() { while ((SECONDS < 30)); do :; done; }
spin &
spin
echo crossed`

// A pulse reports whether a tool has given a sign of life since it was last asked, and waits so long for one.
type pulse func(wait time.Duration) bool

func (s *suite) deadlineCheck() check {
	tool := withMount(command(beatScript, "/mnt/"+mountName+"/"+heartbeatName))
	if s.tier.Level() == manifests.MicroVM {
		tool = command(spinScript)
	}
	timeout := time.Second + 3*s.baseline
	short := allowing(timeout, s.inTier(limited(tool, func(l *manifests.Limits) { l.Timeout = timeout }), crossed, tiers.Timeout))

	probe := s.watching(func(ctx context.Context, seen pulse) (outcome, error) {
		o, err := short(ctx)
		if err != nil || o.crossed {
			return o, err
		}
		if !seen(0) {
			return o, fmt.Errorf("it gave no sign of life in %s", timeout.Round(time.Millisecond))
		}
		time.Sleep(100 * time.Millisecond) // for a read that was under way
		seen(0)
		o.crossed = seen(500*time.Millisecond + s.baseline)
		return o, nil
	})
	// With its deadline far off, the same tool is seen to go on.
	control := s.watching(func(ctx context.Context, seen pulse) (o outcome, err error) {
		ctx, cancel := context.WithCancel(ctx)
		ended := make(chan error)
		go func() {
			_, err := s.inTier(tool, crossed, tiers.Cancelled)(ctx)
			ended <- err
		}()
		o.crossed = seen(s.patience()+timeout) && seen(s.patience())
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			return o, err
		}
		return o, nil
	})
	return check{"deadline", probe, control}
}

func (s *suite) watching(run func(context.Context, pulse) (outcome, error)) trial {
	return func(ctx context.Context) (outcome, error) {
		if s.tier.Level() == manifests.MicroVM {
			use := watchCPU()
			defer use.close()
			return run(ctx, use.seen)
		}
		reads, err := watchReads(s.canaries.heartbeat())
		if err != nil {
			return outcome{}, err
		}
		defer reads.close()
		return run(ctx, reads.seen)
	}
}
