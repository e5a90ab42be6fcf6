package tool

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"unsafe"
)

// A handler is the author's function with its codecs, and its types erased.
type handler interface {
	// call writes the result to w in one piece, or nothing if it fails.
	// It is called once: the next call starts from the snapshot.
	call(ctx context.Context, input []byte, w io.Writer) error
	// warm runs the codecs, and none of the author's code.
	warm()
}

type typed[In, Out any] struct {
	fn func(context.Context, In) (Out, error)
	// exactNumbers means that In holds an interface, which needs the slower decoder.
	exactNumbers bool
	// mayHoldNil means that Out holds a slice or a map.
	mayHoldNil bool

	flatIn, flatOut flat
	// These lie together and need no allocation, because each page that a call writes must be restored.
	in     In
	out    Out
	result [512]byte
}

func newTyped[In, Out any](fn func(context.Context, In) (Out, error)) *typed[In, Out] {
	return &typed[In, Out]{
		fn:           fn,
		exactNumbers: holds(reflect.TypeFor[In](), isInterface),
		mayHoldNil:   holds(reflect.TypeFor[Out](), isCollection),
		flatIn:       flatOf(reflect.TypeFor[In]()),
		flatOut:      flatOf(reflect.TypeFor[Out]()),
	}
}

func (t *typed[In, Out]) call(ctx context.Context, input []byte, w io.Writer) (err error) {
	if t.flatIn == nil || !t.flatIn.decode(input, unsafe.Pointer(&t.in)) {
		t.in = *new(In)
		if err := decode(input, &t.in, t.exactNumbers); err != nil {
			return err
		}
	}
	if t.out, err = t.fn(ctx, t.in); err != nil {
		return err
	}
	if t.flatOut != nil {
		if text, ok := t.flatOut.encode(t.result[:0], unsafe.Pointer(&t.out)); ok {
			_, err = w.Write(text)
			return err
		}
	}
	return encode(w, &t.out, t.mayHoldNil)
}

func encode(w io.Writer, pointer any, mayHoldNil bool) error {
	if mayHoldNil && !fillNil(reflect.ValueOf(pointer).Elem(), 0) {
		return errors.New("the tool's result cannot be written as JSON: it contains itself, or nests too deeply")
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(pointer); err != nil {
		return errors.New("the tool's result cannot be written as JSON: " + err.Error())
	}
	return nil
}
