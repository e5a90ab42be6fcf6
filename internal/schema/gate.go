package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

const (
	// maxNesting bounds the stack: subschemas within subschemas, through $ref too.
	maxNesting = 8_192
	// maxFailures is how many elements of one array or object are checked after the first that fails.
	maxFailures = 8
	// maxKept is how many failures keep their details at a time.
	maxKept = 2_000
)

// A validator is the library's compiled schema with a gate before every
// subschema, and the state of the one check that it is running.
type validator struct {
	root          *jsonschema.Schema
	gates         map[string]*gate // by location
	patterns      map[string]*pattern
	patternMemory int

	meter meter
	stack []frame
	kept  int
}

type frame struct {
	gate     *gate
	failures int
}

// A gate stands in for one subschema. The library has no limits of its own, and
// a gate is the one place that sees each evaluation both begin and end.
type gate struct {
	*validator
	outer *jsonschema.Schema // what the library sees: only the gate
	inner *jsonschema.Schema
	rule  *rule
	// parent is set if inner applies to many elements of its parent's value, and all must fit.
	parent *gate
	// unique replaces the library's uniqueItems, whose hash an input can make collide.
	unique bool

	fixed       cost // of a visit, whatever the value
	comparisons cost // how many times a value is compared whole
	exact       bool // numbers are converted to fractions
}

// omitted stands for a failure whose details there is no room to keep.
var omitted = &jsonschema.ValidationError{ErrorKind: &kind.Group{}}

func (v *validator) validate(value any, m meter) (err error) {
	defer func() {
		v.meter = meter{} // an idle validator must not keep the context
		switch cause := recover().(type) {
		case nil:
		case abort:
			err = cause.err
		default:
			err = fmt.Errorf("cannot be checked against the schema: %v", cause)
		}
	}()
	v.meter, v.stack, v.kept = m, v.stack[:0], 0
	err = v.root.Validate(value)
	if failure, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return errors.New(v.explain(failure, value))
	}
	return err
}

// Validate implements [jsonschema.SchemaExt].
func (g *gate) Validate(ctx *jsonschema.ValidatorContext, value any) {
	depth := len(g.stack)
	if depth == maxNesting {
		g.meter.left = 0
	}
	inParent := depth > 0 && g.stack[depth-1].gate == g.parent
	if inParent && g.stack[depth-1].failures > maxFailures {
		g.meter.charge(visitCost / 2)
		return // the parent has failed already
	}
	// The library makes a fraction of every number, which is most of the work in a long list of them.
	if n, ok := value.(json.Number); ok && g.rule != nil && len(n) < 32 && g.rule.takesNumber([]byte(n), !strings.ContainsAny(string(n), ".eE")) {
		g.meter.charge(visitCost / 2)
		return
	}
	g.meter.charge(g.costOf(value) + 10*cost(depth))

	keptBefore := g.kept
	g.stack = append(g.stack, frame{gate: g})
	err := ctx.Validate(g.inner, value, nil)
	g.stack = g.stack[:depth]

	failed := err != nil
	if items, ok := value.([]any); ok && g.unique && !failed {
		if first, second, found := findRepeat(items); found {
			if failed = true; keptBefore < maxKept {
				ctx.AddError(&kind.UniqueItems{Duplicates: [2]int{first, second}})
			}
		}
	}
	switch {
	case !failed:
		g.kept = keptBefore // any failures were of alternatives, and are dropped
		return
	case keptBefore >= maxKept:
		ctx.AddErr(omitted)
	default:
		ctx.AddErr(err)
		g.kept++
	}
	if inParent {
		g.stack[depth-1].failures++
	}
}

func (g *gate) costOf(value any) cost {
	total := g.fixed
	if g.comparisons > 0 {
		total += g.comparisons * weight(value)
	}
	switch value := value.(type) {
	case json.Number:
		if g.exact {
			total += 2 * weight(value)
		}
	case string:
		total += cost(len(value))
	case []any:
		total += entryCost * cost(len(value))
	case map[string]any:
		for key := range value {
			total += entryCost + cost(len(key))
		}
	}
	return total
}

func gateOf(s *jsonschema.Schema) *gate { return s.Extensions[0].(*gate) }

// install puts gates before s and all that it reaches. It changes each
// subschema in place, so that every link to it, however made, meets the gate.
func (v *validator) install(s *jsonschema.Schema) *gate {
	if len(s.Extensions) > 0 {
		return gateOf(s)
	}
	inner := new(*s)
	g := &gate{validator: v, outer: s, inner: inner, unique: s.UniqueItems}
	v.gates[s.Location] = g
	inner.UniqueItems = false
	inner.Format = nil // a format is an annotation in every draft
	g.price()

	for field, value := range reflect.ValueOf(s).Elem().Fields() {
		if field.IsExported() {
			value.SetZero()
		}
	}
	s.DraftVersion, s.Location = inner.DraftVersion, inner.Location
	s.DynamicAnchor, s.RecursiveAnchor = inner.DynamicAnchor, inner.RecursiveAnchor
	s.Extensions = []jsonschema.SchemaExt{g}

	for field, value := range reflect.ValueOf(inner).Elem().Fields() {
		if field.IsExported() {
			for _, child := range subschemas(value.Interface()) {
				if gate := v.install(child); slices.Contains(repeated, field.Name) {
					gate.parent = g
				}
			}
		}
	}
	return g
}

// repeated names the keywords that apply one subschema to any number of elements.
var repeated = []string{"Items", "Items2020", "AdditionalItems", "UnevaluatedItems",
	"PatternProperties", "AdditionalProperties", "UnevaluatedProperties", "PropertyNames"}

// subschemas lists those in one field of the library's Schema.
func subschemas(field any) (found []*jsonschema.Schema) {
	switch field := field.(type) {
	case *jsonschema.Schema:
		if field != nil {
			return []*jsonschema.Schema{field}
		}
	case *jsonschema.DynamicRef:
		if field != nil {
			return subschemas(field.Ref)
		}
	case []*jsonschema.Schema:
		return field
	case map[string]*jsonschema.Schema:
		return slices.Collect(maps.Values(field))
	case map[jsonschema.Regexp]*jsonschema.Schema:
		return slices.Collect(maps.Values(field))
	case map[string]any:
		for _, value := range field {
			found = append(found, subschemas(value)...)
		}
	}
	return found
}

// price works out what a visit costs beyond the visits that it leads to.
func (g *gate) price() {
	s := g.inner
	g.fixed = visitCost
	lookUp := func(names ...string) {
		for _, name := range names {
			g.fixed += entryCost/2 + cost(len(name))
		}
	}
	lookUp(s.Required...)
	lookUp(slices.Collect(maps.Keys(s.DependentSchemas))...)
	for name, names := range s.DependentRequired {
		lookUp(append([]string{name}, names...)...)
	}
	for name, dependency := range s.Dependencies {
		names, _ := dependency.([]string)
		lookUp(append([]string{name}, names...)...)
	}
	if s.Enum != nil {
		g.fixed += weight(s.Enum.Values)
		g.comparisons += cost(len(s.Enum.Values))
	}
	if s.Const != nil {
		g.fixed += weight(*s.Const)
		g.comparisons++
	}
	if g.unique {
		g.comparisons += 2
	}
	if s.Types != nil {
		types := s.Types.ToStrings()
		g.exact = slices.Contains(types, "integer") && !slices.Contains(types, "number")
	}
	for _, limit := range []*big.Rat{s.Minimum, s.Maximum, s.ExclusiveMinimum, s.ExclusiveMaximum, s.MultipleOf} {
		if limit != nil {
			g.exact = true
			g.fixed += 4 * cost(limit.Num().BitLen()+limit.Denom().BitLen())
		}
	}
}
