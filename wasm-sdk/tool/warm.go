package tool

import (
	"bytes"
	"encoding"
	"encoding/json"
	"io"
	"reflect"
	"time"
)

func (t *typed[In, Out]) warm() {
	var sample bytes.Buffer
	if in := sampleOf[In](); encode(&sample, in, false) == nil && in != nil {
		_ = decode(sample.Bytes(), new(In), t.exactNumbers)
	}
	_ = encode(io.Discard, sampleOf[Out](), false)

	// For a type that could not be sampled, at least the shared buffers are made.
	var text string
	_ = decode([]byte(`"`+sampleText+`"`), &text, false)
	_ = encode(io.Discard, &text, false)
}

const sampleText = "A sample of about the length of a small call's text, so that the buffers of the codecs are already that large."

// sampleOf returns a value with every part set, or nil if the codecs would run
// the author's methods on it. Encoding even nil compiles the codecs for all of T.
func sampleOf[T any]() *T {
	if holds(reflect.TypeFor[T](), hasOwnCodec) {
		return nil
	}
	sample := new(T)
	budget := 1000
	populate(reflect.ValueOf(sample).Elem(), 6, &budget)
	return sample
}

func hasOwnCodec(t reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[json.RawMessage]() {
		return false
	}
	p := reflect.PointerTo(t)
	return writesItself(t) ||
		p.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) ||
		p.Implements(reflect.TypeFor[interface{ IsZero() bool }]())
}

// populate sets at most budget parts of v, down to depth.
func populate(v reflect.Value, depth int, budget *int) {
	if *budget--; depth == 0 || *budget < 0 || !v.CanSet() && v.Kind() != reflect.Struct {
		return
	}
	switch t := v.Type(); {
	case t == reflect.TypeFor[json.Number]():
		v.SetString("42")
	case t == reflect.TypeFor[json.RawMessage]():
		v.SetBytes([]byte(`{"a":[1]}`))
	case v.Kind() == reflect.String:
		v.SetString(sampleText)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(42)
	case v.CanUint():
		v.SetUint(42)
	case v.CanFloat():
		v.SetFloat(4.25)
	case v.Kind() == reflect.Interface && t.NumMethod() == 0:
		v.Set(reflect.ValueOf(map[string]any{"a": []any{"b", true, 42, 4.25, json.Number("42")}}))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		populate(v.Elem(), depth-1, budget)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		populate(v.Index(0), depth-1, budget)
	case v.Kind() == reflect.Map:
		value := reflect.New(t.Elem()).Elem()
		populate(value, depth-1, budget)
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(reflect.Zero(t.Key()), value)
	case v.Kind() == reflect.Struct:
		for _, f := range planOf(t).fields {
			populate(v.Field(f.index), depth-1, budget)
		}
	}
}
