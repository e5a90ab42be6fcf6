package strict

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/toolhost/toolhost/internal/jsonobject"
)

// maxDepth is twice what a host accepts in a schema.
const maxDepth = 128

// An object keeps its members' order, in which a model reads them. Its values are
// *object, []any, string, json.Number, bool or nil. A nil *object reads as an empty one.
type object struct {
	keys   []string
	values map[string]any
}

func newObject(pairs ...any) *object {
	o := &object{values: map[string]any{}}
	for pair := range slices.Chunk(pairs, 2) {
		o.set(pair[0].(string), pair[1])
	}
	return o
}

func (o *object) names() []string {
	if o == nil {
		return nil
	}
	return o.keys
}

func (o *object) get(key string) any {
	if o == nil {
		return nil
	}
	return o.values[key]
}

func (o *object) has(key string) bool {
	if o == nil {
		return false
	}
	_, ok := o.values[key]
	return ok
}

func (o *object) child(key string) *object { child, _ := o.get(key).(*object); return child }
func (o *object) list(key string) []any    { list, _ := o.get(key).([]any); return list }
func (o *object) text(key string) string   { text, _ := o.get(key).(string); return text }

func (o *object) set(key string, value any) {
	if !o.has(key) {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

func (o *object) remove(keys ...string) {
	for _, key := range keys {
		if o.has(key) {
			delete(o.values, key)
			o.keys = slices.DeleteFunc(o.keys, func(k string) bool { return k == key })
		}
	}
}

func (o *object) moveTo(other *object, keys ...string) {
	for _, key := range keys {
		if o.has(key) {
			other.set(key, o.get(key))
			o.remove(key)
		}
	}
}

// parse reads a schema. None, true and false all read as {}.
func parse(raw []byte) (*object, error) {
	if len(raw) == 0 {
		return newObject(), nil
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	value, err := decode(decoder, 0)
	if root, ok := value.(*object); ok {
		return root, err
	}
	return newObject(), err
}

func decode(decoder *json.Decoder, depth int) (any, error) {
	if depth > maxDepth {
		return nil, errors.New("it nests too deeply")
	}
	token, err := decoder.Token()
	opening, nests := token.(json.Delim)
	if !nests {
		return token, err
	}
	members, items := newObject(), []any{}
	for decoder.More() {
		var key json.Token
		if opening == '{' {
			if key, err = decoder.Token(); err != nil {
				return nil, err
			}
		}
		value, err := decode(decoder, depth+1)
		if err != nil {
			return nil, err
		}
		if name, ok := key.(string); ok {
			members.set(name, value)
		} else {
			items = append(items, value)
		}
	}
	if _, err = decoder.Token(); opening == '{' {
		return members, err
	}
	return items, err
}

func encode(dst []byte, value any) []byte {
	switch value := value.(type) {
	case *object:
		dst = append(dst, '{')
		for i, key := range value.names() {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = encode(append(encode(dst, key), ':'), value.get(key))
		}
		return append(dst, '}')
	case []any:
		dst = append(dst, '[')
		for i, item := range value {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = encode(dst, item)
		}
		return append(dst, ']')
	case string:
		return append(dst, jsonobject.Quote(value)...)
	case json.Number:
		return append(dst, value...)
	case bool:
		return strconv.AppendBool(dst, value)
	default:
		return append(dst, "null"...)
	}
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

// resolve follows a reference such as #/$defs/item from base, and returns the
// schema with the base of its own references. It returns nil for any other kind.
func resolve(base *object, reference string) (target, itsBase *object) {
	pointer, err := url.PathUnescape(reference)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		return nil, nil
	}
	var at any = base
	for _, step := range steps[1:] {
		switch from := at.(type) {
		case *object:
			at = from.get(unescapePointer.Replace(step))
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(from) {
				return nil, nil
			}
			at = from[i]
		default:
			return nil, nil
		}
		if o, ok := at.(*object); ok && startsResource(o) {
			base = o
		}
	}
	target, _ = at.(*object)
	return target, base
}

// startsResource reports whether the references inside a schema start from it.
func startsResource(s *object) bool {
	return slices.ContainsFunc([]string{s.text("$id"), s.text("id")}, func(id string) bool { return id != "" && id[0] != '#' })
}

// allows reports whether a schema's "type", if it has one, includes kind.
func allows(s *object, kind string) bool {
	return !s.has("type") || s.text("type") == kind || slices.Contains(s.list("type"), any(kind))
}
