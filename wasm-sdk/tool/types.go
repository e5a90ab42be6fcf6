package tool

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// maxDepth is far past the host's ceiling, so only a cycle reaches it.
const maxDepth = 10_000

// holds reports whether encoding/json can meet a matching type within t.
func holds(t reflect.Type, match func(reflect.Type) bool) bool {
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type) bool
	visit = func(t reflect.Type) bool {
		if seen[t] {
			return false
		}
		seen[t] = true
		if match(t) {
			return true
		}
		switch t.Kind() {
		case reflect.Map:
			return visit(t.Key()) || visit(t.Elem())
		case reflect.Pointer, reflect.Slice, reflect.Array:
			return visit(t.Elem())
		case reflect.Struct:
			return slices.ContainsFunc(planOf(t).fields, func(f field) bool { return visit(t.Field(f.index).Type) })
		default:
			return false
		}
	}
	return visit(t)
}

func isInterface(t reflect.Type) bool { return t.Kind() == reflect.Interface }

func isCollection(t reflect.Type) bool { return t.Kind() == reflect.Slice || t.Kind() == reflect.Map }

func writesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// A plan is what the SDK needs to know of a type, worked out once.
type plan struct {
	writesItself bool
	fields       []field // of a struct: those that encoding/json can see
}

type field struct {
	index    int
	omitZero bool
}

var plans = map[reflect.Type]plan{}

func planOf(t reflect.Type) plan {
	p, ok := plans[t]
	if ok {
		return p
	}
	p.writesItself = writesItself(t)
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		f := t.Field(i)
		if tag := f.Tag.Get("json"); tag != "-" && (f.IsExported() || f.Anonymous) {
			p.fields = append(p.fields, field{i, slices.Contains(strings.Split(tag, ",")[1:], "omitzero")})
		}
	}
	plans[t] = p
	return p
}

// fillNil makes the nil slices and maps in v empty, because encoding/json would
// write null where the schema says array or object. It reports false past maxDepth.
func fillNil(v reflect.Value, depth int) bool {
	if !isComposite(v.Kind()) {
		return true
	}
	if depth++; depth > maxDepth {
		return false
	}
	t := v.Type()
	p := planOf(t)
	switch {
	case p.writesItself:
	case v.Kind() == reflect.Pointer:
		return v.IsNil() || fillNil(v.Elem(), depth)
	case v.Kind() == reflect.Struct:
		for _, f := range p.fields {
			if value := v.Field(f.index); (!f.omitZero || !value.IsZero()) && !fillNil(value, depth) {
				return false
			}
		}
	case v.Kind() != reflect.Array && !v.CanSet(): // embedded and unexported, so never written
	case v.Kind() == reflect.Map && v.IsNil():
		v.Set(reflect.MakeMap(t))
	case v.Kind() == reflect.Slice && v.IsNil():
		v.Set(reflect.MakeSlice(t, 0, 0))
	case !isComposite(t.Elem().Kind()):
	case v.Kind() == reflect.Map:
		value := reflect.New(t.Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			if value.SetIterValue(entry); !fillNil(value, depth) {
				return false
			}
			v.SetMapIndex(entry.Key(), value)
		}
	default:
		for i := range v.Len() {
			if !fillNil(v.Index(i), depth) {
				return false
			}
		}
	}
	return true
}

func isComposite(k reflect.Kind) bool {
	return k == reflect.Struct || k == reflect.Pointer || k == reflect.Slice || k == reflect.Array || k == reflect.Map
}
