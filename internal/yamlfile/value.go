package yamlfile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/internal/units"
)

// A Value is one place in a document, which may be absent. Its readers return
// a zero or a fallback after a fault, which [Value.Err] then reports.
type Value struct {
	doc  *document
	node *yaml.Node
	name string // as in "limits.memory"
	line int
}

func (v Value) child(name string, node *yaml.Node, line int) Value {
	if node != nil && node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{doc: v.doc, node: node, name: name, line: line}
}

// Err returns the first fault found anywhere in the document.
func (v Value) Err() error { return v.doc.err }

// Line returns the value's line or, if it is absent, its parent's.
func (v Value) Line() int { return v.line }

// Failf records a fault at this value.
func (v Value) Failf(format string, args ...any) {
	if v.doc.err != nil {
		return
	}
	message := fmt.Sprintf(format, args...)
	if v.name != "" {
		message = v.name + ": " + message
	}
	v.doc.err = &Error{Path: v.doc.path, Line: v.line, Message: message}
}

// IsSet reports whether the value is present and not null.
func (v Value) IsSet() bool { return v.node != nil && v.node.ShortTag() != "!!null" }

// IsBlank reports whether the key is there with nothing after it.
func (v Value) IsBlank() bool { return v.node != nil && !v.IsSet() }

// IsScalar reports whether the value is set, and is neither a list nor a mapping.
func (v Value) IsScalar() bool { return v.IsSet() && v.node.Kind == yaml.ScalarNode }

// IsMapping reports whether the value is a mapping.
func (v Value) IsMapping() bool { return v.IsSet() && v.node.Kind == yaml.MappingNode }

// Required records a fault if the value is not set.
func (v Value) Required(mend string) Value {
	if !v.IsSet() {
		v.Failf("missing; %s", mend)
	}
	return v
}

// String returns a scalar as it was written, so that the version 1.10 stays "1.10".
func (v Value) String() string {
	if !v.IsSet() {
		return ""
	}
	if !v.IsScalar() {
		v.Failf("expected one value, not a list or a mapping; put quotes around text that has brackets or a colon")
	}
	return v.node.Value
}

// Bool reads true or false, and also yes, no, on and off.
func (v Value) Bool() bool {
	switch strings.ToLower(v.String()) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		if v.IsSet() {
			v.Failf("%.60q is neither true nor false", v.String())
		}
	}
	return false
}

// Choice returns the index of the value among the names, or 0 if it is not set.
// Case does not matter, nor whether words are joined by "-", "_" or a space.
func (v Value) Choice(names ...string) int {
	if !v.IsSet() {
		return 0
	}
	plain := strings.NewReplacer("-", "", "_", "", " ", "").Replace
	text := plain(v.String())
	i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(plain(name), text) })
	if i < 0 {
		v.Failf("unknown value %.60q; %s", v.String(), nearest.Hint(v.String(), names))
	}
	return max(i, 0)
}

// As converts a scalar with parse, and returns fallback if it is not set.
func As[T any](v Value, parse func(string) (T, error), fallback T) T {
	if !v.IsSet() {
		return fallback
	}
	result, err := parse(v.String())
	if err != nil {
		v.Failf("%v", err)
		return fallback
	}
	return result
}

func positive[T ~int64](v Value, parse func(string) (T, error), fallback T) T {
	result := As(v, parse, fallback)
	if v.IsSet() && result <= 0 {
		v.Failf("must be more than zero; leave it out for the default")
	}
	return result
}

// Size reads a positive number of bytes.
func (v Value) Size(fallback int64) int64 { return positive(v, units.ParseSize, fallback) }

// Count reads a positive whole number.
func (v Value) Count(fallback int64) int64 { return positive(v, units.ParseCount, fallback) }

// Duration reads a positive length of time.
func (v Value) Duration(fallback time.Duration) time.Duration {
	return positive(v, units.ParseDuration, fallback)
}

// List returns the items of a list. Any other value is a list of one.
func (v Value) List() []Value {
	if !v.IsSet() {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []Value{v}
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(fmt.Sprintf("%s[%d]", v.name, i), node, node.Line)
	}
	return items
}

// An Entry is one key of a mapping, with its value.
type Entry struct {
	Key string
	Value
}

// Entries returns a mapping in order, with "<<" merged in. A repeated key is a fault.
func (v Value) Entries() []Entry {
	if !v.IsSet() {
		return nil
	}
	if v.node.Kind != yaml.MappingNode {
		v.Failf(`expected "key: value" pairs, with a space after each colon`)
		return nil
	}
	var entries, merged []Entry
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := v.child(v.name, pair[0], pair[0].Line)
		text := key.node.Value
		if key.node.Kind != yaml.ScalarNode {
			key.Failf("a key must be plain text")
		}
		if first, repeated := lines[text]; repeated {
			key.Failf("the key %.60q is already on line %d; keep one of them", text, first)
		}
		lines[text] = key.line
		if key.node.ShortTag() != "!!merge" {
			entries = append(entries, Entry{text, v.child(v.join(text), pair[1], key.line)})
			continue
		}
		for _, source := range v.child(v.name, pair[1], key.line).List() {
			merged = append(merged, source.Entries()...)
		}
	}
	for _, entry := range merged {
		if _, overridden := lines[entry.Key]; !overridden {
			lines[entry.Key] = entry.line
			entries = append(entries, entry)
		}
	}
	return entries
}

func (v Value) join(key string) string {
	if len(key) > 60 || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		key = fmt.Sprintf("%.60q", key)
	}
	if v.name == "" {
		return key
	}
	return fmt.Sprintf("%.200s.%s", v.name, key)
}

// Get returns the value of one key, whatever other keys there are.
func (v Value) Get(key string) Value {
	for _, entry := range v.Entries() {
		if entry.Key == key {
			return entry.Value
		}
	}
	return v.child(v.join(key), nil, v.line)
}

// Fields returns a value for each of the keys. Any other key is a fault.
func (v Value) Fields(keys ...string) map[string]Value {
	fields := make(map[string]Value, len(keys))
	for _, key := range keys {
		fields[key] = v.child(v.join(key), nil, v.line)
	}
	for _, entry := range v.Entries() {
		if _, known := fields[entry.Key]; known {
			fields[entry.Key] = entry.Value
		} else if v.Err() == nil {
			v.child(v.name, nil, entry.line).Failf("unknown key %.60q; %s", entry.Key, nearest.Hint(entry.Key, keys))
		}
	}
	return fields
}

// Format checks the version under the key "toolhost". Call it first: a newer
// file's unknown keys are not what is wrong with it.
func (v Value) Format(version int64) {
	field := v.Get("toolhost")
	if found := field.Count(version); found != version {
		field.Failf("the file has format %d, and this toolhost reads format %d; upgrade toolhost", found, version)
	}
}
