package tool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
)

func invoke[In, Out any](t *testing.T, fn func(context.Context, In) (Out, error), input string) (string, error) {
	var out strings.Builder
	err := newTyped(fn).call(t.Context(), []byte(input), &out)
	return strings.TrimSpace(out.String()), err
}

func echo[T any](_ context.Context, in T) (T, error) { return in, nil }

type embedded struct{ Promoted []int }

type collections struct {
	embedded
	Slice    []string
	Bytes    []byte
	Map      map[string]int
	Nested   map[string][][]int
	Pointer  *embedded
	Array    [1][]int
	Empty    []int    `json:",omitempty"`
	Zero     []int    `json:",omitzero"`
	ZeroPart embedded `json:",omitzero"`
	Raw      json.RawMessage
	hidden   []int
}

func TestNilCollectionsAreWrittenEmpty(t *testing.T) {
	got, err := invoke(t, func(context.Context, struct{}) (collections, error) {
		return collections{Nested: map[string][][]int{"a": nil, "b": {nil}}, Pointer: &embedded{}, hidden: nil}, nil
	}, "")
	const want = `{"Promoted":[],"Slice":[],"Bytes":"","Map":{},"Nested":{"a":[],"b":[[]]},"Pointer":{"Promoted":[]},"Array":[[]],"Raw":null}`
	if err != nil || got != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
	if got, err := invoke(t, echo[[]int], "null"); err != nil || got != "[]" {
		t.Errorf("a nil result: got %s, %v", got, err)
	}
}

type node struct{ Children []*node }

func TestResultThatContainsItself(t *testing.T) {
	_, err := invoke(t, func(context.Context, struct{}) (*node, error) {
		n := &node{}
		n.Children = []*node{n, n}
		return n, nil
	}, "{}")
	if err == nil || errors.Is(err, ErrInvalidInput) || !strings.Contains(err.Error(), "contains itself") {
		t.Errorf("got %v", err)
	}
}

func TestWholeNumbersInAnySpelling(t *testing.T) {
	type numbers struct {
		N    []int64
		Text string
	}
	got, err := invoke(t, echo[numbers], `{"N":[3.0,-1e3,1200e-2,0.05E+2,-0.0,9007199254740993.0],"Text":"\"1.0"}`)
	if want := `{"N":[3,-1000,12,5,0,9007199254740993],"Text":"\"1.0"}`; err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	for _, number := range []string{"1.5", "1e19", "1e-1", "1e999999999999"} {
		if _, err := invoke(t, echo[numbers], `{"N":[`+number+`]}`); !errors.Is(err, ErrInvalidInput) || !strings.HasPrefix(err.Error(), "N: ") {
			t.Errorf("%s: got %v, want invalid input that names the field", number, err)
		}
	}
}

func TestValuesPassUnchanged(t *testing.T) {
	const value = `{"a":[1152921504606846977,1.10,"<&>"]}`
	if got, err := invoke(t, echo[map[string]any], value); err != nil || got != value {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestInvalidInput(t *testing.T) {
	err := fmt.Errorf("outer: %w", InvalidInput("inner: %w", io.EOF))
	if !errors.Is(err, ErrInvalidInput) || !errors.Is(err, io.EOF) || err.Error() != "outer: inner: EOF" {
		t.Errorf("got %v", err)
	}
	if _, err := invoke(t, echo[time.Time], `"noon"`); !errors.Is(err, ErrInvalidInput) {
		t.Errorf("a value that its type refuses: got %v", err)
	}
}

type ownJSON struct{}

func (ownJSON) MarshalJSON() ([]byte, error) { panic("the author's code ran") }
func (*ownJSON) UnmarshalJSON([]byte) error  { panic("the author's code ran") }

type ownKey int

func (ownKey) MarshalText() ([]byte, error) { panic("the author's code ran") }

type ownZero struct{}

func (ownZero) IsZero() bool { panic("the author's code ran") }

func warmOnly[T any]() {
	newTyped(func(context.Context, T) (T, error) { panic("the handler ran") }).warm()
}

// Whatever ran while warming up would be in the snapshot, and so in every call.
func TestWarmingRunsNoCodeOfTheAuthors(*testing.T) {
	warmOnly[ownJSON]()
	warmOnly[struct{ Deep []*ownJSON }]()
	warmOnly[map[ownKey]int]()
	warmOnly[struct {
		Z ownZero `json:",omitzero"`
	}]()
	warmOnly[collections]()
	warmOnly[node]()
	warmOnly[struct {
		*embedded
		At  time.Time
		Any any
		Err error
	}]()
}

func TestHandleTwice(t *testing.T) {
	defer func() {
		if registered = nil; !strings.Contains(fmt.Sprint(recover()), "twice") {
			t.Error("a second handler was accepted")
		}
	}()
	Handle(echo[int])
	Handle(echo[int])
}
