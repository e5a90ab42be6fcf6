//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
)

// patience is how long a call may take, queueing and a cold start included.
const patience = time.Minute

// A load sends calls to each tier, and checks every answer.
type load struct {
	fleet  *fleet
	client *client.Client
	lanes  []lane

	mu     sync.Mutex
	counts map[outcome]int
	wrong  []string
}

// A lane is one caller of one tier.
type lane struct {
	tier          manifests.Tier
	good, failing []kind
	random        *rand.Rand
}

type outcome struct {
	tier manifests.Tier
	name string
}

const (
	lostToKill  = "lost with a killed worker"
	wrongAnswer = "WRONG"
)

func newLoad(f *fleet, names []string, seed uint64) (*load, error) {
	c, err := client.New(f.conn, client.Config{})
	if err != nil {
		return nil, err
	}
	l := &load{fleet: f, client: c, counts: map[outcome]int{}}
	for _, name := range names {
		var tier manifests.Tier
		if err := tier.UnmarshalText([]byte(name)); err != nil {
			return nil, err
		}
		for range callers[tier] {
			lane := lane{tier: tier, random: rand.New(rand.NewPCG(seed, uint64(len(l.lanes))))}
			for _, k := range kindsOn(tier) {
				if k.want == "" {
					lane.good = append(lane.good, k)
				} else {
					lane.failing = append(lane.failing, k)
				}
			}
			l.lanes = append(l.lanes, lane)
		}
	}
	return l, nil
}

// tryEach waits until each tier answers, and makes each kind of call once.
func (l *load) tryEach(ctx context.Context) error {
	for _, lane := range l.lanes {
		for _, k := range slices.Concat(lane.good, lane.failing) {
			l.call(ctx, lane, k)
		}
	}
	if len(l.wrong) > 0 {
		return l.report(io.Discard)
	}
	return nil
}

// run sends calls until stop is closed, and waits for their answers.
func (l *load) run(ctx context.Context, stop <-chan struct{}) {
	var all sync.WaitGroup
	for _, lane := range l.lanes {
		all.Go(func() {
			for {
				select {
				case <-stop:
					return
				default:
				}
				from := lane.good
				if lane.random.IntN(4) == 0 {
					from = lane.failing
				}
				l.call(ctx, lane, from[lane.random.IntN(len(from))])
			}
		})
	}
	all.Wait()
}

func (l *load) call(ctx context.Context, lane lane, k kind) {
	// No other call has this text, so an answer that went astray shows.
	text := fmt.Sprintf("%x", lane.random.Uint64())
	input, _ := json.Marshal(k.input(text))
	request := client.Request{Tool: k.tool, Input: input}
	if lane.tier > manifests.Wasm {
		request.MinTier = lane.tier
	}
	kills := l.fleet.kills.Load()
	ctx, cancel := context.WithTimeout(ctx, min(patience, k.deadline(lane.tier)))
	defer cancel()
	if k.want == tiers.Cancelled {
		time.AfterFunc(moment[lane.tier], cancel)
	}
	result, err := l.client.Call(ctx, request)

	name := "ok"
	switch {
	case k.want != "" && errors.Is(err, k.want):
		name = string(k.want)
	case k.want == "" && err == nil && result.Tier == lane.tier && string(result.Output) == k.output(text):
	case (kills%2 == 1 || kills != l.fleet.kills.Load()) && (errors.Is(err, tiers.Timeout) || errors.Is(err, tiers.OutcomeUnknown)):
		name = lostToKill
	default:
		name = wrongAnswer
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[outcome{lane.tier, name}]++
	if name == wrongAnswer && len(l.wrong) < 20 {
		l.wrong = append(l.wrong, fmt.Sprintf("%s %s %.100s on %s: got %.100s from %q, %.300v; want %q",
			time.Now().Format(time.TimeOnly), k.tool, input, lane.tier, result.Output, result.Tier, err, k.want))
	}
}

func (l *load) progress() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var calls, wrong int
	for o, n := range l.counts {
		if calls += n; o.name == wrongAnswer {
			wrong += n
		}
	}
	return fmt.Sprintf("%d calls, %d wrong;", calls, wrong)
}

// report prints how the calls ended, and returns the wrong answers.
func (l *load) report(w io.Writer) error {
	names, levels := map[string]bool{}, map[manifests.Tier]bool{}
	for o := range l.counts {
		names[o.name], levels[o.tier] = true, true
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	columns := slices.Sorted(maps.Keys(levels))
	for _, tier := range columns {
		fmt.Fprint(table, "\t", tier)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		fmt.Fprint(table, "\n", name)
		for _, tier := range columns {
			fmt.Fprint(table, "\t", l.counts[outcome{tier, name}])
		}
	}
	fmt.Fprintf(table, "\n\n%d reloads, %d workers killed\n", l.fleet.reloads, l.fleet.kills.Load()/2)
	err := table.Flush()
	for _, wrong := range l.wrong {
		err = errors.Join(err, errors.New(wrong))
	}
	return err
}
