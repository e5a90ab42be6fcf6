package httpwire

import (
	"bytes"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/tiers"
)

// Compiled tools depend on these very bytes.
const sample = "\x04\x00\x00\x00POST\x0a\x00\x00\x00https://a/\x02\x00\x00\x00{}\x01\x00\x00\x00K\x03\x00\x00\x00v\nw"

func TestTheFormatIsFixed(t *testing.T) {
	header := []tiers.HTTPField{{Name: "K", Value: "v\nw"}}
	got := Request([]byte(sample))
	body, _ := io.ReadAll(got.Body)
	if got.Body = nil; string(body) != "{}" || !reflect.DeepEqual(got, tiers.HTTPRequest{Method: "POST", URL: "https://a/", Header: header}) {
		t.Errorf("got %+v with the body %q", got, body)
	}
	const want = "\x03\x00\x00\x00403\x06\x00\x00\x00denied\x02\x00\x00\x00no"
	if got := Response(tiers.HTTPDenied.Response("no")); string(got) != want {
		t.Errorf("got %q", got)
	}
}

func TestOnlyTheHeadIsBounded(t *testing.T) {
	large := strings.Repeat("x", tiers.MaxHTTPHead)
	if fault := Request(Message{Body: []byte(large + large)}.Encode()).Fault; fault != "" {
		t.Error(fault)
	}
	if fault := Request(Message{Second: large}.Encode()).Fault; fault != tiers.HTTPHeadTooLarge {
		t.Errorf("a long URL: %q", fault)
	}
}

func FuzzDecode(f *testing.F) {
	for end := range len(sample) + 1 {
		f.Add([]byte(sample[:end]))
	}
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, fault := Decode(data, tiers.MaxHTTPHead); fault == "" && !bytes.Equal(m.Encode(), data) {
			t.Errorf("%q was read as %+v", data, m)
		}
	})
}
