package nearest_test

import (
	"strings"
	"testing"

	"github.com/toolhost/toolhost/internal/nearest"
)

func TestName(t *testing.T) {
	names := []string{"limits", "name", "input_schema", "output_schema", "wordcount", "jq"}
	for name, want := range map[string]string{
		"limts": "limits", "nmae": "name", "inputSchema": "input_schema", "WordCount": "wordcount", "word": "wordcount", //nolint:misspell // on purpose
		"qj": "", "banana": "", "": "", strings.Repeat("name", 100): "",
	} {
		if got, ok := nearest.Name(name, names); got != want || ok != (want != "") {
			t.Errorf("%q: got %q, %t; want %q", name, got, ok, want)
		}
	}
}
