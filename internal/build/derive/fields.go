package derive

import (
	"go/types"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// A field is a struct's field as encoding/json sees it.
type field struct {
	*types.Var
	key     string
	tag     string
	options []string

	named bool // by its tag
	depth int  // of embedding
	// through is an embedded pointer on the way to the field, or nil. An unexported one comes first.
	through *types.Var
}

func (f field) omitted() bool {
	return slices.Contains(f.options, "omitempty") || slices.Contains(f.options, "omitzero")
}

// fieldsOf lists a struct's JSON fields in order. Of those with one key the
// shallowest wins, then the one named by a tag; if that leaves several, none does.
func fieldsOf(s *types.Struct) []field {
	all := collect(s, nil, nil)
	var fields []field
	for i, f := range all {
		wins := true
		for j, rival := range all {
			if j != i && rival.key == f.key && (rival.depth < f.depth || rival.depth == f.depth && (rival.named || !f.named)) {
				wins = false
			}
		}
		if wins {
			fields = append(fields, f)
		}
	}
	return fields
}

func collect(s *types.Struct, outer []*types.Struct, through *types.Var) (fields []field) {
	if slices.Contains(outer, s) {
		return nil
	}
	for i := range s.NumFields() {
		v := s.Field(i)
		target, isPointer := types.Unalias(v.Type()), false
		if pointer, ok := target.(*types.Pointer); ok {
			target, isPointer = pointer.Elem(), true
		}
		inner, isStruct := target.Underlying().(*types.Struct)
		embedsStruct := v.Embedded() && isStruct

		jsonTag := reflect.StructTag(s.Tag(i)).Get("json")
		parts := strings.Split(jsonTag, ",")
		f := field{Var: v, key: v.Name(), tag: s.Tag(i), options: parts[1:], named: isKey(parts[0]), depth: len(outer), through: through}
		switch {
		case jsonTag == "-" || !v.Exported() && !embedsStruct:
		case f.named:
			f.key = parts[0]
			fields = append(fields, f)
		case embedsStruct:
			if isPointer && (through == nil || !v.Exported()) {
				f.through = v
			}
			fields = append(fields, collect(inner, append(outer, s), f.through)...)
		default:
			fields = append(fields, f)
		}
	}
	return fields
}

// isKey reports whether encoding/json takes name from a tag.
func isKey(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	})
}
