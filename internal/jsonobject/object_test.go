package jsonobject

import (
	"bytes"
	"encoding/json"
	"testing"
)

func TestSetKeepsOtherBytes(t *testing.T) {
	for _, c := range [][2]string{
		{`{}`, `{"a":0}`},
		{" { }\n", " {\"a\":0 }\n"},
		{`{"n": 1152921504606846977.0 }`, `{"n": 1152921504606846977.0,"a":0 }`},
		{`{"s":"\\", "\u0061" : {"a":["}\""]} , "z":"<\u00e9"}`, `{"s":"\\", "\u0061" : 0 , "z":"<\u00e9"}`},
	} {
		if got := Set([]byte(c[0]), "a", []byte("0")); string(got) != c[1] {
			t.Errorf("Set(%s) = %s, want %s", c[0], got, c[1])
		}
	}
}

func FuzzMembersAgreeWithEncodingJSON(f *testing.F) {
	f.Add([]byte(`{"a":1, "b\"":[{"c":"\\"},"]"] ,"":null,"a":{ }}`))
	f.Add([]byte(` [{"a":1}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if !json.Valid(data) {
			t.Skip()
		}
		var want map[string]json.RawMessage
		_ = json.Unmarshal(data, &want)
		got := map[string][]byte{}
		for m := range Members(data) {
			got[m.Name] = m.Value
		}
		for name, value := range want {
			if !bytes.Equal(got[name], value) {
				t.Errorf("%q is %s, want %s", name, got[name], value)
			}
		}
		if len(got) != len(want) {
			t.Errorf("got %d members, want %d", len(got), len(want))
		}
	})
}
