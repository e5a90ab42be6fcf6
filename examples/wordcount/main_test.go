package main

import "testing"

func TestCount(t *testing.T) {
	for text, want := range map[string]output{
		"":                      {},
		"to be or not to be":    {Words: 6, Lines: 1, Characters: 18, Bytes: 18},
		" one\r\n\r\ntwo\t3 \n": {Words: 3, Lines: 3, Characters: 15, Bytes: 15},
		"café\u3000日本":          {Words: 2, Lines: 1, Characters: 7, Bytes: 14},
	} {
		if got, err := count(t.Context(), input{Text: text}); err != nil || got != want {
			t.Errorf("%q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}
