// Package schema checks JSON against a JSON Schema. It trusts neither, so
// compiling and checking are both bounded in time and memory.
//
// One pass over the bytes finds whether they are well-formed, and accepts what
// plainly fits the common keywords. All else, and so every refusal by a schema,
// is decided by the jsonschema library, under a meter.
package schema

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// DefaultMaxDepth is how deeply arrays and objects may nest, unless Check is told otherwise.
const DefaultMaxDepth = 256

// maxMaxDepth is encoding/json's own ceiling.
const maxMaxDepth = 10_000

// The ceilings. Any other error from Check is malformed JSON or a mismatch.
var (
	ErrTooDeep   = errors.New("JSON nested too deeply")
	ErrTooCostly = errors.New("too costly to check against the schema")
)

// A Schema is safe for concurrent use.
type Schema struct {
	document any
	rule     *rule
	// idle holds validators for reuse. Each has one meter, so serves one check at a time.
	idle chan *validator
}

// Compile reads a schema, in the 2020-12 dialect unless it names an earlier
// draft. It fetches nothing: a $ref must point into the schema itself.
// Empty input gives a nil *Schema, which accepts any JSON.
func Compile(raw []byte) (*Schema, error) {
	if len(raw) == 0 {
		return nil, nil
	}
	document, err := parseSchema(raw)
	if err != nil {
		return nil, err
	}
	v, err := newValidator(document)
	if err != nil {
		return nil, err
	}
	s := &Schema{document: document, rule: gateOf(v.root).rule, idle: make(chan *validator, runtime.GOMAXPROCS(0))}
	s.idle <- v
	return s, nil
}

// Check returns nil if data is one well-formed JSON value that fits the schema
// and nests at most maxDepth deep; zero means [DefaultMaxDepth]. An error says
// where and what to change, in a few hundred bytes of printable text.
func (s *Schema) Check(data []byte, maxDepth int) error {
	return s.CheckUntil(context.Background(), time.Time{}, data, maxDepth)
}

// CheckUntil is Check, but a long check stops, with a context's error, when
// ctx ends or the deadline passes. A zero deadline means none.
func (s *Schema) CheckUntil(ctx context.Context, deadline time.Time, data []byte, maxDepth int) error {
	if maxDepth <= 0 {
		maxDepth = DefaultMaxDepth
	}
	var r *rule
	if s != nil {
		r = s.rule
	}
	fits, err := scan(data, r, min(maxDepth, maxMaxDepth))
	if err != nil || fits {
		return err
	}
	return s.validate(data, newMeter(ctx, deadline, data))
}

func (s *Schema) validate(data []byte, m meter) error {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return err
	}
	var v *validator
	select {
	case v = <-s.idle:
	default:
		if v, err = newValidator(s.document); err != nil {
			return err
		}
	}
	err = v.validate(value, m)
	select {
	case s.idle <- v:
	default:
	}
	return err
}
