package changes

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A position says what a JSON value is to a schema.
type position int

const (
	inSchema     position = iota
	inSchemaList          // an object or array of schemas
	inData                // anything else, such as a const
)

var (
	oneSchema = []string{"items", "contains", "not", "if", "then", "else", "additionalProperties", "propertyNames",
		"unevaluatedItems", "unevaluatedProperties", "contentSchema"}
	manySchemas = []string{"properties", "patternProperties", "dependentSchemas", "$defs", "definitions", "allOf", "anyOf", "oneOf", "prefixItems"}
	prose       = []string{"title", "description", "$comment"}
)

// absent stands for a key that one side lacks, which is not the same as null.
type absent struct{}

// schema adds each place where two schemas differ. Whether one accepts more
// than another is too hard to tell in general, so all but a change of prose widens.
func (l *List) schema(name string, before, after json.RawMessage) {
	switch {
	case bytes.Equal(before, after):
	case before == nil:
		l.Addf(Narrows, "now has an %s: %s", name, after)
	case after == nil:
		l.Addf(Widens, "no longer has an %s", name)
	default:
		count := len(*l)
		if l.schemaPart(name, nil, inSchema, decode(before), decode(after)); len(*l) == count {
			l.Addf(Neither, "%s is reordered or respelt, and means the same", name)
		}
	}
}

func (l *List) schemaPart(name string, path []string, at position, before, after any) {
	was, wasParent := children(before)
	is, isParent := children(after)
	if at == inData || !wasParent || !isParent || reflect.TypeOf(before) != reflect.TypeOf(after) {
		if !reflect.DeepEqual(before, after) {
			l.Addf(Widens, "%s at %s: %s -> %s", name, pointer(path), encode(before), encode(after))
		}
		return
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		before, after, path := child(was, key), child(is, key), append(path, key)
		switch {
		case at == inSchemaList || slices.Contains(oneSchema, key):
			l.schemaPart(name, path, inSchema, before, after)
		case slices.Contains(manySchemas, key):
			l.schemaPart(name, path, inSchemaList, before, after)
		case !slices.Contains(prose, key) || !isText(before) || !isText(after):
			l.schemaPart(name, path, inData, before, after)
		case before != after:
			l.Addf(Neither, "%s at %s: %s -> %s", name, pointer(path), encode(before), encode(after))
		}
	}
}

func children(value any) (map[string]any, bool) {
	if list, ok := value.([]any); ok {
		byIndex := make(map[string]any, len(list))
		for i, item := range list {
			byIndex[strconv.Itoa(i)] = item
		}
		return byIndex, true
	}
	object, ok := value.(map[string]any)
	return object, ok
}

func child(parent map[string]any, key string) any {
	if value, ok := parent[key]; ok {
		return value
	}
	return absent{}
}

func isText(value any) bool {
	_, ok := value.(string)
	return ok || value == absent{}
}

func pointer(path []string) string {
	text := "/" + strings.Join(path, "/")
	if len(text) > 200 {
		return "..." + strings.ToValidUTF8(text[len(text)-200:], "")
	}
	return text
}

func decode(text json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return string(text)
	}
	return value
}

func encode(value any) string {
	if value == (absent{}) {
		return "none"
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came from JSON
	return strings.TrimSpace(text.String())
}
