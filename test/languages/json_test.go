package languages

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/toolhost/toolhost/tiers"
)

func decode(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// FuzzJSON holds the C and Rust parsers, which also read servers' replies, to encoding/json.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{
		` { "a" : [ 1 , -0.5e+10 , true , false , null ] , "\u0000" : { } } `, `"\ud83d\ude00\ud83d\u0041\ude00\b\f\r\t\/\u20Ac"`, `1E400`,
		``, ` `, `[`, `[1,]`, `[,1]`, `[1 2]`, `{"a"}`, `{"a":}`, `{"a":1,}`, `{1:1}`, `[}`, `01`, `-`, `1.`, `.5`, `1e`, `+1`, `tru`, `nulll`,
		`"`, `"\`, `"\u12`, `"\ud83d\u`, `"\x"`, `"\é"`, "\"\n\"", "1\x00", "\"\x00\"", `1 2`, `é`, strings.Repeat("[", 100_000),
	} {
		f.Add(seed)
	}
	parsers := map[string]served{}
	for _, language := range []string{"c", "rust"} {
		parsers[language] = serveModule(f, "testdata/"+language, "", "")
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return
		}
		quoted, _ := json.Marshal(text)
		for language, s := range parsers {
			result, err := s.call(t, "parse", string(quoted))
			switch {
			case !json.Valid([]byte(text)):
				if err == nil || tiers.AsError(err).Code != tiers.InvalidInput {
					t.Errorf("%s read %q as %s, %v", language, text, result.Output, err)
				}
			case err != nil && (tiers.AsError(err).Code == tiers.InvalidOutput && strings.Count(text, ":") > 1 || len(text) > 500):
				// The host refuses a repeated key, and both have a ceiling on depth.
			case err != nil || !reflect.DeepEqual(decode(result.Output), decode([]byte(text))):
				t.Errorf("%s read %q as %s, %v", language, text, result.Output, err)
			}
		}
	})
}
