package main

import "testing"

func TestCompare(t *testing.T) {
	for _, c := range []struct {
		in   input
		want output
	}{
		{input{Old: "a\n", New: "a\n"}, output{}},
		{input{Old: "a\r\nb\r\n", New: "a\nb\n", IgnoreLineEndings: true}, output{}},
		{input{Old: "a\nb\nc\n", New: "a\nB\nc\nd\n", Name: "x.go"}, output{"--- a/x.go\n+++ b/x.go\n@@ -1,3 +1,4 @@\n a\n-b\n+B\n c\n+d\n", 2, 1}},
		{input{Old: "", New: "++ a\n"}, output{"--- a/text\n+++ b/text\n@@ -0,0 +1,1 @@\n+++ a\n", 1, 0}},
		{input{Old: "a\n", New: "a"}, output{"--- a/text\n+++ b/text\n@@ -1,1 +1,1 @@\n-a\n+a\n\\ No newline at end of file\n", 1, 1}},
	} {
		if got, err := compare(t.Context(), c.in); err != nil || got != c.want {
			t.Errorf("%+v:\n got %#v, %v\nwant %#v", c.in, got, err, c.want)
		}
	}
}
