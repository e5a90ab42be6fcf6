package schema

import (
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strconv"
)

// findRepeat finds two items that JSON Schema calls equal.
func findRepeat(items []any) (first, second int, found bool) {
	seen := map[string]int{}
	var key []byte
	for i, item := range items {
		key = appendCanonical(key[:0], item)
		if earlier, ok := seen[string(key)]; ok {
			return earlier, i, true
		}
		seen[string(key)] = i
	}
	return 0, 0, false
}

// appendCanonical writes a value so that equal values, and only those, give equal bytes.
func appendCanonical(out []byte, value any) []byte {
	switch value := value.(type) {
	case nil:
		out = append(out, "null"...)
	case bool:
		out = strconv.AppendBool(out, value)
	case json.Number:
		exact, _ := new(big.Rat).SetString(string(value)) // weight has bounded it
		out = append(out, exact.RatString()...)
	case string:
		out = append(append(strconv.AppendInt(out, int64(len(value)), 10), '"'), value...)
	case []any:
		out = append(out, '[')
		for _, item := range value {
			out = appendCanonical(out, item)
		}
	case map[string]any:
		out = append(out, '{')
		for _, key := range slices.Sorted(maps.Keys(value)) {
			out = appendCanonical(appendCanonical(out, key), value[key])
		}
	}
	return append(out, ';')
}
