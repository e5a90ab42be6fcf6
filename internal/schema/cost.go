package schema

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A cost is work, in rough nanoseconds. It is counted and not timed, so that
// a verdict never depends on the machine's load.
type cost int64

const (
	visitCost = 500 // to apply one subschema to one value
	entryCost = 50  // to touch one element of an array or object
	pollEvery = 1_000_000

	// maxNumberSize bounds the digits of a number that is compared exactly, written out.
	maxNumberSize = 2_000
)

// A meter ends a check that has used its budget or its time, by a panic that validate recovers.
type meter struct {
	ctx      context.Context
	deadline time.Time
	left     cost
	nextPoll cost
}

type abort struct{ err error }

// newMeter gives a budget that grows in step with the input.
func newMeter(ctx context.Context, deadline time.Time, data []byte) meter {
	budget := 200_000_000 + 2_000*cost(len(data))
	return meter{ctx: ctx, deadline: deadline, left: budget, nextPoll: budget - pollEvery}
}

func (m *meter) charge(c cost) {
	if m.left -= c; m.left < 0 {
		panic(abort{fmt.Errorf("%w: send less, or simplify the schema", ErrTooCostly)})
	}
	if m.left < m.nextPoll {
		m.nextPoll = m.left - pollEvery
		m.poll()
	}
}

func (m *meter) poll() {
	if err := m.ctx.Err(); err != nil {
		panic(abort{err})
	}
	if !m.deadline.IsZero() && time.Now().After(m.deadline) {
		panic(abort{context.DeadlineExceeded})
	}
}

// numberSize is about how many digits a number has without its exponent.
func numberSize(n json.Number) int {
	at := strings.IndexAny(string(n), "eE")
	if at < 0 {
		return len(n)
	}
	exponent, _ := strconv.ParseInt(string(n[at+1:]), 10, 24) // out of range gives the nearest end
	return len(n) + int(max(exponent, -exponent))
}

// weight is the cost of comparing a value with another.
func weight(value any) cost {
	total := cost(10)
	switch value := value.(type) {
	case json.Number:
		size := cost(numberSize(value))
		if size > maxNumberSize {
			panic(abort{fmt.Errorf("%w: the number %s has more than %d digits, written out", ErrTooCostly, clip(string(value)), maxNumberSize)})
		}
		return 400 + 10*size + size*size/100
	case string:
		return total + cost(len(value))/16
	case []any:
		for _, item := range value {
			total += weight(item)
		}
	case map[string]any:
		for key, item := range value {
			total += entryCost + cost(len(key)) + weight(item)
		}
	}
	return total
}
