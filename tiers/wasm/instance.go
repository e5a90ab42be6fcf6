package wasm

import (
	"context"
	"errors"
	"time"

	"github.com/toolhost/toolhost/internal/guest"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/pages"
	"github.com/toolhost/toolhost/tiers/wasm/internal/program"
)

// unmetered is the fuel of the functions that the host added to the module, and more than any call can use.
const unmetered = 1 << 60

// An instance is an engine's instance with the host's side of its state.
type instance struct {
	engine.Instance
	call  engine.Call
	log   outcome.Log
	stack []uint64
	slept time.Duration // during start-up; a frozen clock goes on from there

	egress tiers.Egress // the present call's

	start, main engine.Func // start is nil unless it is part of each call

	// These are set if the instance comes from a snapshot.
	attachment pages.Attachment
	setGlobals engine.Func
}

// begin sets everything that an import can change or reveal.
func (in *instance) begin(ctx context.Context, deadline time.Time, call tiers.Call) {
	c := &in.call
	c.Context, c.Deadline = ctx, deadline
	c.Input, c.Seed, c.Seeded, c.Output = call.Input, call.Input, false, nil
	c.Slept, c.WallClockReads, c.RandomReads = in.slept, 0, 0
	in.egress, c.Response = call.Egress, nil
	in.log = outcome.Log{Limit: call.LogLimit, Watch: call.Watch}
}

// end lets go of the call's data, and returns its log.
func (in *instance) end() []byte {
	log := in.log.Bytes()
	in.begin(nil, time.Time{}, tiers.Call{}) //nolint:staticcheck // no context means no deadline
	return log
}

func (in *instance) run(fuel uint64) (used uint64, err error) {
	in.stack[0] = uint64(len(in.call.Input))
	used, err = callAll(fuel, in.stack, in.start, in.main)
	if errors.Is(err, guest.Exit(0)) {
		err = nil
	}
	return used, err
}

// callAll calls those functions that exist, in turn, from one tank of fuel.
func callAll(fuel uint64, stack []uint64, funcs ...engine.Func) (used uint64, err error) {
	fuel = min(fuel, unmetered)
	for _, f := range funcs {
		if f != nil && err == nil {
			var more uint64
			more, err = f(stack, fuel-used)
			used += more
		}
	}
	return used, err
}

// refused reports whether the guest's last attempts to grow its memory and a table failed.
func (in *instance) refused() (memory, table bool) {
	in.call.Context = nil
	if _, err := in.Func(program.LastGrown)(in.stack, unmetered); err != nil {
		return false, false
	}
	return int32(in.stack[0]) == -1, int32(in.stack[1]) == -1
}

// restore returns the instance to the snapshot, and reports whether it could. Memory never shrinks.
func (in *instance) restore(s *snapshot) bool {
	return len(in.Memory()) == s.size && in.attachment.Restore() == nil && in.restoreGlobals(s) == nil
}

func (in *instance) restoreGlobals(s *snapshot) error {
	copy(in.stack, s.globals)
	_, err := in.setGlobals(in.stack, unmetered)
	return err
}
