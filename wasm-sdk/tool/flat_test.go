package tool

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"time"
	"unsafe"
)

type label string

type flatSample struct {
	A       string `json:"a,omitempty"`
	Label   label  `json:"a-b"`
	N       int    `json:"n,omitzero"`
	Big     int64
	Yes     bool `json:"yes,omitempty"`
	Skipped any  `json:"-"`
	hidden  any
}

func TestOnlyPlainStructsAreFlat(t *testing.T) {
	type Embedded string
	for _, v := range []any{
		"", []flatSample{}, &flatSample{}, time.Time{},
		struct{ N json.Number }{},
		struct{ D time.Month }{},
		struct{ F float64 }{},
		struct{ N int32 }{},
		struct{ Embedded }{},
		struct {
			N int `json:",string"`
		}{},
		struct {
			S string `json:"a<b"`
		}{},
		struct {
			A string
			B string `json:"A"`
		}{},
	} {
		if flatOf(reflect.TypeOf(v)) != nil {
			t.Errorf("%T is flat", v)
		}
	}
}

var flatTaken = []string{
	`{"a":"text"}`, " {\t\"a\" : \"\" ,\r\n\"n\":0 } \n", `{"a-b":"é <&> \"q\" \\ \n\r\t😀","Big":-999999999999999999,"yes":true}`,
	`{"yes":true,"yes":false,"n":-0,"a":"\nx"}`,
}

func TestTheShortCutIsTaken(t *testing.T) {
	codec := flatOf(reflect.TypeFor[flatSample]())
	for _, text := range flatTaken {
		var v flatSample
		if !codec.decode([]byte(text), unsafe.Pointer(&v)) {
			t.Errorf("gave up on reading %s", text)
		}
		if _, ok := codec.encode(nil, unsafe.Pointer(&v)); !ok {
			t.Errorf("gave up on writing %+v", v)
		}
	}
}

func FuzzFlatAgreesWithEncodingJSON(f *testing.F) {
	for _, text := range append([]string{
		``, `{}`, `{"a":"x",}`, `{"a":"x"}}`, `{{"a":"x"}`, `{"a"::"x"}`, `{"a":"x",,"n":1}`, `{"a":"x"} 1`, `{"A":"x"}`, `{"a":null}`, `{"a":"\u00e9\/"}`,
		"{\"a\":\"\xff\"}", "{\"a\":\"\n\"}", "\u2028\x7f\b", `{"a":"x\`, `{"n":01}`, `{"n":-}`, `{"n":1.0}`, `{"n":1e2}`, `{"n":9223372036854775808}`,
		`{"n":1 2}`, `{"yes":truefalse}`, `{"yes":1}`, `{"Skipped":1}`,
	}, flatTaken...) {
		f.Add(text, int64(len(text)-2)<<59)
	}
	codec := flatOf(reflect.TypeFor[flatSample]())
	f.Fuzz(func(t *testing.T, text string, n int64) {
		var got, want flatSample
		if codec.decode([]byte(text), unsafe.Pointer(&got)) {
			if err := json.Unmarshal([]byte(text), &want); err != nil || got != want {
				t.Errorf("read %q as %+v, and encoding/json as %+v, %v", text, got, want, err)
			}
		}
		for _, v := range []flatSample{want, {A: text, N: int(n), Big: -n, Yes: n%2 == 1}} {
			var expected bytes.Buffer
			_ = encode(&expected, &v, false)
			if written, ok := codec.encode(nil, unsafe.Pointer(&v)); ok && !bytes.Equal(written, expected.Bytes()) {
				t.Errorf("wrote %q, and encoding/json %q", written, expected.Bytes())
			}
		}
	})
}

func TestPlainRunSeesEveryByteAtEveryPlace(t *testing.T) {
	for _, filler := range []byte{'a', ' ', '#', ']', 0x80, 0xa2, 0xff} {
		for c := range 256 {
			for at := range 19 {
				text := bytes.Repeat([]byte{filler}, 19)
				text[at] = byte(c)
				want := len(text)
				if c < ' ' || c == '"' || c == '\\' {
					want = at
				}
				wantASCII := !slices.ContainsFunc(text[:want], func(b byte) bool { return b >= 0x80 })
				if n, ascii := plainRun(string(text)); n != want || ascii != wantASCII {
					t.Fatalf("%q: got %d, %v; want %d, %v", text, n, ascii, want, wantASCII)
				}
			}
		}
	}
}
