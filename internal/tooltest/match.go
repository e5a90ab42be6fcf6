package tooltest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// difference says where got first departs from want, or returns "". If partly,
// an object may have more members, and an array more items around the wanted ones.
func difference(got, want []byte, partly bool) string {
	return compare("result", decode(got), decode(want), partly)
}

func decode(data []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // the host and the YAML reader give only sound JSON
	return value
}

func compare(path string, got, want any, partly bool) string {
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			return compareObjects(path, got, want, partly)
		}
	case []any:
		if got, ok := got.([]any); ok {
			return compareArrays(path, got, want, partly)
		}
	case json.Number:
		if got, ok := got.(json.Number); ok && canonical(got) == canonical(want) {
			return ""
		}
	case string:
		if got, ok := got.(string); ok && got != want && max(len(got), len(want)) > maxShown {
			at := 0
			for at < min(len(got), len(want)) && got[at] == want[at] {
				at++
			}
			from := max(0, at-20)
			return fmt.Sprintf("%s differs at byte %d: it has %s, want %s", path, at, show(got[from:]), show(want[from:]))
		}
	}
	switch want.(type) {
	case string, bool, nil:
		if got == want {
			return ""
		}
	}
	return fmt.Sprintf("%s is %s, want %s", path, show(got), show(want))
}

func compareObjects(path string, got, want map[string]any, partly bool) string {
	for _, key := range slices.Sorted(maps.Keys(want)) {
		value, present := got[key]
		if !present {
			return fmt.Sprintf("%s.%s is missing, want %s", path, key, show(want[key]))
		}
		if fault := compare(path+"."+key, value, want[key], partly); fault != "" {
			return fault
		}
	}
	if partly || len(got) == len(want) {
		return ""
	}
	maps.DeleteFunc(got, func(key string, _ any) bool { _, wanted := want[key]; return wanted })
	return fmt.Sprintf("%s also has %s; to check only a part, write includes in place of output", path, show(got))
}

func compareArrays(path string, got, want []any, partly bool) string {
	at := func(i, j int) string { return compare(fmt.Sprintf("%s[%d]", path, i), got[i], want[j], partly) }
	// Every array includes an empty one, but whoever writes [] means that there is nothing.
	if len(got) != len(want) && (!partly || len(want) == 0) {
		return fmt.Sprintf("%s has %d items, want %d: it is %s", path, len(got), len(want), show(got))
	}
	i := 0
	for j := range want {
		if len(got) == len(want) {
			if fault := at(j, j); fault != "" {
				return fault
			}
			continue
		}
		for i < len(got) && at(i, j) != "" {
			i++
		}
		if i++; i > len(got) {
			return fmt.Sprintf("%s lacks %s, or has it out of order: it is %s", path, show(want[j]), show(got))
		}
	}
	return ""
}

// canonical spells equal numbers alike, such as 1.50 and 15e-1, and rounds none.
func canonical(number json.Number) string {
	text, negative := strings.CutPrefix(strings.ToLower(string(number)), "-")
	mantissa, power, _ := strings.Cut(text, "e")
	exponent, err := strconv.ParseInt(cmp.Or(power, "0"), 10, 32)
	if err != nil {
		return string(number)
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	all := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(all, "0")
	if digits == "" {
		return "0"
	}
	return fmt.Sprint(negative, " ", digits, " ", exponent+int64(len(all)-len(digits)-len(fraction)))
}

const maxShown = 200

func show(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it was decoded from JSON
	line := strings.TrimSuffix(text.String(), "\n")
	if len(line) > maxShown {
		return strings.ToValidUTF8(line[:maxShown], "") + "..."
	}
	return line
}
