package conformance

import (
	"context"
	"reflect"
	"testing"

	"github.com/toolhost/toolhost/tiers"
)

const chatter = "one\ntoolhost:progress 1/2 half way\ntwo\n"

var chatterEvents = []tiers.Event{{Log: "one"}, {Progress: &tiers.Progress{Done: 1, Total: 2, Message: "half way"}}, {Log: "two"}}

func TestModuleIsWatched(t *testing.T) {
	each(t, modules, func(t *testing.T, tr *tier) {
		checkWatched(t, tr.load(t, probe(t)), "log\n"+chatter, "sleep\n"+chatter)
	})
}

func TestCommandIsWatched(t *testing.T) {
	each(t, commands, func(t *testing.T, tr *tier) {
		const script = "printf '" + chatter + "' >&2"
		checkWatched(t, tr.load(t, anyShell()), script, script+"; sleep 300")
	})
}

// checkWatched takes two inputs that write chatter. The second never ends, so its events can only have come live.
func checkWatched(t *testing.T, r *runner, ends, stays string) {
	for _, input := range []string{ends, stays} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var events []tiers.Event
		r.awaitWarm()
		result, err := r.Run(ctx, tiers.Call{Input: []byte(input), Watch: func(e tiers.Event) {
			if events = append(events, e); input == stays && len(events) == len(chatterEvents) {
				cancel()
			}
		}})
		if input == stays {
			checkError(t, "cancelled on its last event", err, tiers.Cancelled, "probe")
			events = events[:min(len(events), len(chatterEvents))]
		} else if err != nil || string(result.Log) != "one\ntwo\n" {
			t.Errorf("got the log %q, %v", result.Log, err)
		}
		if !reflect.DeepEqual(events, chatterEvents) {
			t.Errorf("%q: got %+v", input, events)
		}
	}
}
