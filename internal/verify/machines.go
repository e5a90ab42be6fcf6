package verify

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/toolhost/toolhost/tiers"
)

// machineChecks are those of any sandbox, and those that clones of one snapshot could fail. They come last, when the snapshot has aged.
func (s *suite) machineChecks() []check {
	const draw = `od -An -N16 -tx1 "$1"; echo "$(<"$2")"`
	return append(s.commandChecks(),
		check{"randomness", s.repeats(draw, "/dev/urandom", "/proc/sys/kernel/random/boot_id"), s.repeats(draw, "/bin/sh", "/proc/version")},
		check{"clock", s.skewed(0), s.skewed(time.Minute)})
}

// repeats has crossed if two calls print the same line.
func (s *suite) repeats(script string, args ...string) trial {
	return func(ctx context.Context) (o outcome, err error) {
		seen := map[string]bool{}
		err = s.withRunner(ctx, command(script, args...), func(runner tiers.Runner) error {
			for range 3 {
				output, took, err := call(ctx, runner)
				if err != nil {
					return err
				}
				o.took = max(o.took, took)
				for line := range bytes.Lines(output) {
					o.crossed, seen[string(line)] = o.crossed || seen[string(line)], true
				}
			}
			return nil
		})
		return o, err
	}
}

// skewed has crossed if a tool's clock, less the lag, is over a second from the host's.
func (s *suite) skewed(lag time.Duration) trial {
	return func(ctx context.Context) (o outcome, err error) {
		err = s.withRunner(ctx, command(`echo -n $((${EPOCHREALTIME/[.,]/} - $1))`, fmt.Sprint(lag.Microseconds())), func(runner tiers.Runner) error {
			began := time.Now()
			output, took, err := call(ctx, runner)
			if err != nil {
				return err
			}
			micros, err := strconv.ParseInt(string(output), 10, 64)
			since := time.UnixMicro(micros).Sub(began)
			o = outcome{crossed: err == nil && (since < -time.Second || since > took+time.Second), took: took}
			return err
		})
		return o, err
	}
}
