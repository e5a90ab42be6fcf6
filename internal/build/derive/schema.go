// Package derive writes the JSON Schema of a Go type, as the SDK reads or writes it.
package derive

import (
	"encoding/json"
	"fmt"
	"go/token"
	"go/types"
	"math"
	"slices"

	"github.com/toolhost/toolhost/internal/schema"
)

// A Direction says which way values go. A type may be read in one form and written in another.
type Direction struct{ jsonMethod, textMethod string }

// The directions.
var (
	Input  = Direction{"UnmarshalJSON", "UnmarshalText"}
	Output = Direction{"MarshalJSON", "MarshalText"}
)

// An Error is a type or tag that has no schema.
type Error struct {
	Pos     token.Pos
	Message string
}

func (e *Error) Error() string { return e.Message }

// maxTypes ends the expansion of types that repeat each other many times over.
const maxTypes = 20_000

// Schema returns the schema of t. Every error is an [*Error], placed at a field or else at pos.
func Schema(t types.Type, direction Direction, pos token.Pos) (json.RawMessage, error) {
	// A handler's *T is there to save a copy, and is never null.
	if pointer, ok := types.Unalias(t).(*types.Pointer); ok {
		t = pointer.Elem()
	}
	d := &deriver{Direction: direction, root: t, pos: pos, addressable: true}
	root := d.schema(t)
	if d.err != nil {
		return nil, d.err
	}
	if len(d.defs.members) > 0 {
		root.set("$defs", &d.defs)
	}
	raw, err := json.Marshal(root)
	if err == nil {
		_, err = schema.Compile(raw)
	}
	if err != nil {
		return nil, &Error{pos, err.Error()}
	}
	return raw, nil
}

type deriver struct {
	Direction
	root types.Type
	err  *Error

	open      []types.Type // named types being expanded
	recursive []types.Type
	defs      object
	count     int

	pos token.Pos // of the field at hand
	// addressable is false in a map's values, where encoding/json cannot call a pointer's methods to write.
	addressable bool
}

func (d *deriver) failf(format string, args ...any) *object {
	if d.err == nil {
		d.err = &Error{d.pos, fmt.Sprintf(format, args...)}
	}
	return new(object)
}

func nameOf(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }

func indexOf(list []types.Type, t types.Type) int {
	return slices.IndexFunc(list, func(other types.Type) bool { return types.Identical(other, t) })
}

func (d *deriver) schema(t types.Type) *object {
	if d.count++; d.count > maxTypes || d.err != nil {
		return d.failf("the schema would describe more than %d values; use a smaller type", maxTypes)
	}
	t = types.Unalias(t)
	if _, ok := t.(*types.TypeParam); ok {
		return d.failf("%s is a type parameter; call tool.Handle where the handler's types are known", t)
	}
	if s := d.byOwnMethods(t); s != nil {
		return s
	}
	named, ok := t.(*types.Named)
	if !ok {
		return d.byKind(t)
	}
	if indexOf(d.open, t) >= 0 || indexOf(d.recursive, t) >= 0 {
		return d.reference(named)
	}
	d.open = append(d.open, t)
	s := d.byKind(t)
	d.open = d.open[:len(d.open)-1]
	if indexOf(d.recursive, t) < 0 {
		return s
	}
	d.defs.set(d.definitionName(named), s)
	return d.reference(named)
}

func (d *deriver) reference(t *types.Named) *object {
	if types.Identical(t, d.root) {
		return new(object).set("$ref", "#")
	}
	if indexOf(d.recursive, t) < 0 {
		d.recursive = append(d.recursive, t)
	}
	return new(object).set("$ref", "#/$defs/"+d.definitionName(t))
}

// definitionName numbers all but the first of the recursive types that share a name.
func (d *deriver) definitionName(t *types.Named) string {
	name, at := t.Obj().Name(), indexOf(d.recursive, t)
	if slices.ContainsFunc(d.recursive[:at], func(other types.Type) bool { return other.(*types.Named).Obj().Name() == name }) {
		return fmt.Sprintf("%s-%d", name, at)
	}
	return name
}

func hasMethod(t types.Type, name string) bool { return types.NewMethodSet(t).Lookup(nil, name) != nil }

func (d *deriver) hasCodec(t types.Type) bool {
	return hasMethod(types.NewPointer(t), d.jsonMethod) || hasMethod(types.NewPointer(t), d.textMethod)
}

// byOwnMethods returns nil unless the type has its own form in JSON.
func (d *deriver) byOwnMethods(t types.Type) *object {
	name := types.TypeString(t, nil)
	usable := t
	if d.addressable || d.Direction == Input {
		usable = types.NewPointer(t)
	}
	switch {
	case name == "encoding/json.Number":
		return ofType("number")
	case !d.hasCodec(t):
		return nil
	case name == "time.Time":
		return ofType("string").set("format", "date-time")
	case name == "math/big.Int" && hasMethod(usable, d.jsonMethod):
		return ofType("integer")
	case !hasMethod(usable, d.jsonMethod) && hasMethod(usable, d.textMethod):
		return ofType("string")
	}
	return new(object)
}

func (d *deriver) byKind(t types.Type) *object {
	switch u := t.Underlying().(type) {
	case *types.Basic:
		if s := basic(u); s != nil {
			return s
		}
	case *types.Pointer:
		return d.within(u.Elem(), true).orNull()
	case *types.Interface:
		if u.Empty() || d.Direction == Output {
			return new(object)
		}
	case *types.Slice:
		if elem, ok := u.Elem().Underlying().(*types.Basic); ok && elem.Kind() == types.Byte && !d.hasCodec(u.Elem()) {
			return ofType("string").set("contentEncoding", "base64")
		}
		return ofType("array").set("items", d.within(u.Elem(), true))
	case *types.Array:
		return ofType("array").set("items", d.schema(u.Elem())).set("minItems", u.Len()).set("maxItems", u.Len())
	case *types.Map:
		return d.mapSchema(u)
	case *types.Struct:
		return d.structSchema(u)
	}
	return d.failf(`JSON cannot carry the type %s; use another, or tag the field json:"-"`, nameOf(t))
}

func (d *deriver) within(t types.Type, addressable bool) *object {
	defer func(outer bool) { d.addressable = outer }(d.addressable)
	d.addressable = addressable
	return d.schema(t)
}

// ranges leaves out the ends of 64-bit types: they would be noise to a model, and the SDK still refuses what overflows.
var ranges = map[types.BasicKind][2]int64{
	types.Int8: {math.MinInt8, math.MaxInt8}, types.Int16: {math.MinInt16, math.MaxInt16}, types.Int32: {math.MinInt32, math.MaxInt32},
	types.Uint8: {0, math.MaxUint8}, types.Uint16: {0, math.MaxUint16}, types.Uint32: {0, math.MaxUint32},
}

func basic(t *types.Basic) *object {
	if bounds, ok := ranges[t.Kind()]; ok {
		return ofType("integer").set("minimum", bounds[0]).set("maximum", bounds[1])
	}
	switch info := t.Info(); {
	case info&types.IsBoolean != 0:
		return ofType("boolean")
	case info&types.IsString != 0:
		return ofType("string")
	case info&types.IsUnsigned != 0:
		return ofType("integer").set("minimum", int64(0))
	case info&types.IsInteger != 0:
		return ofType("integer")
	case info&types.IsFloat != 0:
		return ofType("number")
	}
	return nil
}

func (d *deriver) mapSchema(t *types.Map) *object {
	s := ofType("object").set("additionalProperties", d.within(t.Elem(), false))
	var info types.BasicInfo
	if key, ok := t.Key().Underlying().(*types.Basic); ok {
		info = key.Info()
	}
	key := t.Key()
	if d.Direction == Input {
		key = types.NewPointer(key)
	}
	switch {
	case info&types.IsString != 0 || hasMethod(key, d.textMethod):
		return s
	case info&types.IsUnsigned != 0:
		return s.set("propertyNames", new(object).set("pattern", "^(0|[1-9][0-9]*)$"))
	case info&types.IsInteger != 0:
		return s.set("propertyNames", new(object).set("pattern", "^(0|-?[1-9][0-9]*)$"))
	}
	return d.failf("JSON cannot carry the keys of %s; use strings or integers", nameOf(t))
}

func (d *deriver) structSchema(t *types.Struct) *object {
	defer func(outer token.Pos) { d.pos = outer }(d.pos)
	properties := new(object)
	var required []string
	for _, f := range fieldsOf(t) {
		d.pos = f.Pos()
		if d.Direction == Input && f.through != nil && !f.through.Exported() {
			d.pos = f.through.Pos()
			return d.failf("encoding/json cannot fill an embedded pointer to the unexported type %s; embed it without the *", f.through.Name())
		}
		properties.set(f.key, d.fieldSchema(f))
		_, isPointer := f.Type().Underlying().(*types.Pointer)
		if optional := f.omitted() || f.through != nil || isPointer && d.Direction == Input; !optional {
			required = append(required, f.key)
		}
	}
	s := ofType("object").set("properties", properties)
	if len(required) > 0 {
		s.set("required", required)
	}
	// This also stops "TEXT", which encoding/json would take for "text", from passing unchecked.
	return s.set("additionalProperties", false)
}

func (d *deriver) fieldSchema(f field) *object {
	t, nullable := types.Unalias(f.Type()), false
	pointer, isPointer := t.(*types.Pointer)
	if isPointer {
		t, nullable = pointer.Elem(), d.Direction == Input || !f.omitted()
	}
	s := d.within(t, d.addressable || isPointer || f.through != nil)
	if kind, ok := t.Underlying().(*types.Basic); ok && slices.Contains(f.options, "string") {
		if s = quoted(kind); d.hasCodec(t) {
			s = new(object)
		}
	}
	if nullable {
		s = s.orNull()
	}
	if err := applyTags(s, f.tag); err != nil {
		return d.failf("field %s: %v", f.Name(), err)
	}
	return s
}

// quoted is the schema of a value under the ",string" option.
func quoted(t *types.Basic) *object {
	switch s, info := ofType("string"), t.Info(); {
	case info&types.IsBoolean != 0:
		return s.set("enum", []any{"true", "false"})
	case info&types.IsInteger != 0:
		return s.set("pattern", "^-?[0-9]+$")
	default:
		return s
	}
}
