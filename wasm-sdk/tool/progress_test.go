package tool

import "testing"

func TestProgressIsOneLine(t *testing.T) {
	for got, want := range map[string]string{
		string(progressLine(3, 10, "a\nb")): "toolhost:progress 3/10 a b\n",
		string(progressLine(-1, 0, "")):     "toolhost:progress 0 \n",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
