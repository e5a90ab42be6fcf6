package derive

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/toolhost/toolhost/internal/schema"
)

// A keyword is a struct tag that sets the JSON Schema keyword of the same name.
type keyword struct {
	name  string
	types []string // that it can apply to; nil means the field itself, whatever it is
	text  bool     // its value is text, and not JSON
}

var (
	numeric  = []string{"integer", "number"}
	keywords = []keyword{
		{"title", nil, true},
		{"description", nil, true},
		{"enum", []string{"string", "integer", "number"}, true},
		{"minimum", numeric, false},
		{"maximum", numeric, false},
		{"exclusiveMinimum", numeric, false},
		{"exclusiveMaximum", numeric, false},
		{"multipleOf", numeric, false},
		{"minLength", []string{"string"}, false},
		{"maxLength", []string{"string"}, false},
		{"pattern", []string{"string"}, true},
		{"format", []string{"string"}, true},
		{"minItems", []string{"array"}, false},
		{"maxItems", []string{"array"}, false},
		{"uniqueItems", []string{"array"}, false},
		{"minProperties", []string{"object"}, false},
		{"maxProperties", []string{"object"}, false},
	}
)

// mistaken holds tags that other libraries read, and that an author would trust to work here.
var mistaken = map[string]string{
	"min":        "use minimum, minLength or minItems",
	"max":        "use maximum, maxLength or maxItems",
	"desc":       "use description",
	"doc":        "use description",
	"jsonschema": `give each keyword its own tag, as in description:"..." minimum:"1"`,
	"default":    "make the field a pointer or omitempty, choose the default in the handler, and say so in the description",
	"required":   "an input field is required unless it is a pointer or has omitempty or omitzero",
}

var tagPair = regexp.MustCompile(`^ *([^\x00- :",\x7f]+):("(?:[^"\\]|\\.)*")`)

// applyTags is stricter than reflect, which would silently drop a malformed tag and with it a constraint.
func applyTags(s *object, tag string) error {
	for strings.Trim(tag, " ") != "" {
		pair := tagPair.FindStringSubmatch(tag)
		if pair == nil {
			return fmt.Errorf(`cannot read the tag from %q on; write key:"value" pairs, on one line, with spaces between`, strings.TrimSpace(tag))
		}
		tag = tag[len(pair[0]):]
		value, err := strconv.Unquote(pair[2])
		if err != nil {
			return fmt.Errorf(`the %q tag is not a valid Go string; double each backslash, as in \\d`, pair[1])
		}
		if err := applyTag(s, pair[1], value); err != nil {
			return fmt.Errorf("the %q tag: %w", pair[1], err)
		}
	}
	return checkRanges(s)
}

func applyTag(s *object, name, text string) error {
	if mend, ok := mistaken[name]; ok {
		return errors.New("it has no effect here; " + mend)
	}
	at := slices.IndexFunc(keywords, func(k keyword) bool { return k.name == name })
	if at < 0 {
		return misspelt(name)
	}
	k := keywords[at]
	// What does not suit a slice or a map is meant for its elements.
	for k.types != nil && !slices.Contains(k.types, s.typeName()) {
		elements, ok := s.get("items").(*object)
		if !ok {
			elements, ok = s.get("additionalProperties").(*object)
		}
		if !ok {
			return fmt.Errorf("it is for a value of type %s", strings.Join(k.types, " or "))
		}
		s = elements
	}

	var value any = text
	if name == "enum" {
		var err error
		if value, err = enumValues(s, text); err != nil {
			return err
		}
	} else if !k.text {
		if value = json.RawMessage(text); !json.Valid([]byte(text)) {
			return fmt.Errorf("%q is not a JSON number or boolean", text)
		}
	}
	raw, err := json.Marshal(new(object).set(name, value))
	if err == nil {
		_, err = schema.Compile(raw)
	}
	s.set(name, value)
	return err
}

// misspelt lets the tags of other packages pass, unless one is a slip away from a keyword.
func misspelt(name string) error {
	distance := func(k keyword) int {
		return levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(k.name))
	}
	closest := slices.MinFunc(keywords, func(a, b keyword) int { return distance(a) - distance(b) })
	// A short name must match but for its case, as "form" is no slip for "format".
	if slips := min(max(len(closest.name)-5, 0)/2, 2); distance(closest) <= slips {
		return fmt.Errorf("did you mean %q?", closest.name)
	}
	return nil
}

func enumValues(s *object, list string) ([]any, error) {
	var values []any
	for word := range strings.SplitSeq(list, ",") {
		word = strings.TrimSpace(word)
		if s.typeName() == "string" {
			values = append(values, word)
			continue
		}
		if check, _ := schema.Compile([]byte(`{"type":"` + s.typeName() + `"}`)); check.Check([]byte(word), 0) != nil {
			return nil, fmt.Errorf("%q is not of type %s", word, s.typeName())
		}
		values = append(values, json.RawMessage(word))
	}
	if _, nullable := s.get("type").([]string); nullable {
		values = append(values, nil)
	}
	return values, nil
}

// checkRanges refuses bounds that nothing can meet.
func checkRanges(s *object) error {
	number := func(key string) *big.Rat {
		raw, _ := json.Marshal(s.get(key)) // a number or nil
		n, _ := new(big.Rat).SetString(string(raw))
		return n
	}
	for _, suffix := range []string{"imum", "Length", "Items", "Properties"} {
		if low, high := number("min"+suffix), number("max"+suffix); low != nil && high != nil && low.Cmp(high) > 0 {
			return fmt.Errorf("min%s is greater than max%[1]s", suffix)
		}
	}
	return nil
}
