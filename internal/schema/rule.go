package schema

import (
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// A rule is the part of a schema that the scanner can apply as it reads. It
// only ever accepts: what it does not take goes to the library. A nil rule
// takes everything, and the zero rule nothing.
type rule struct {
	types typeSet
	// anyOf, if set, is all there is to the rule.
	anyOf []*rule

	properties    map[string]property
	others        *rule
	required      int
	propertyCount span

	items     *rule
	itemCount span

	length  span
	pattern *pattern
	enum    map[string]bool

	bounded bool
	// above and below are the bounds, rounded. Rounding keeps order, so a
	// number whose float64 lies strictly between them lies between the exact ones.
	above, below float64
	// integers, if both bounds are small integers, lets a number on a bound through too.
	integers span
}

type property struct {
	rule     *rule
	required bool
}

type typeSet uint8

const (
	nullType typeSet = 1 << iota
	booleanType
	integerType
	numberType
	stringType
	arrayType
	objectType
)

var typeSets = map[string]typeSet{
	"null": nullType, "boolean": booleanType, "integer": integerType, "number": numberType | integerType,
	"string": stringType, "array": arrayType, "object": objectType,
}

// A span is a closed range.
type span struct{ low, high int }

var anyCount = span{0, math.MaxInt}

func (s span) has(n int) bool { return s.low <= n && n <= s.high }

func spanOf(low, high *int) span {
	s := anyCount
	if low != nil {
		s.low = *low
	}
	if high != nil {
		s.high = *high
	}
	return s
}

// choose returns the rule to try on a value that starts with the byte c.
func (r *rule) choose(c byte) *rule {
	kind := integerType
	if i := strings.IndexByte(`ntf"[{`, c); i >= 0 {
		kind = [...]typeSet{nullType, booleanType, booleanType, stringType, arrayType, objectType}[i]
	}
	for _, alternative := range r.anyOf {
		if alternative == nil || alternative.types&kind != 0 {
			return alternative
		}
	}
	return r
}

func (r *rule) property(key []byte) property {
	if r == nil {
		return property{}
	}
	if p, ok := r.properties[string(key)]; ok {
		return p
	}
	return property{rule: r.others}
}

func (r *rule) takesString(quoted []byte, escaped bool, budget *cost) bool {
	if r.types&stringType == 0 {
		return false
	}
	if r.length == anyCount && r.pattern == nil && r.enum == nil {
		return true
	}
	text := unquote(quoted, escaped)
	if r.enum != nil && !r.enum[string(text)] || r.length != anyCount && !r.length.has(utf8.RuneCount(text)) {
		return false
	}
	if r.pattern == nil {
		return true
	}
	*budget -= r.pattern.cost(len(text))
	return *budget >= 0 && r.pattern.Match(text)
}

func (r *rule) takesNumber(literal []byte, whole bool) bool {
	if r.types&numberType == 0 && (!whole || r.types&integerType == 0) {
		return false
	}
	if !r.bounded {
		return true
	}
	if whole {
		if n, err := strconv.Atoi(string(literal)); err == nil && r.integers.has(n) {
			return true
		}
	}
	if len(literal) > 32 {
		return false
	}
	f, err := strconv.ParseFloat(string(literal), 64)
	return err == nil && r.above < f && f < r.below
}

// A ruleMaker translates metered schemas, each once.
type ruleMaker map[*jsonschema.Schema]*rule

func (made ruleMaker) rule(metered *jsonschema.Schema) *rule {
	if metered == nil {
		return nil
	}
	if r, ok := made[metered]; ok {
		return r
	}
	r := &rule{}
	made[metered] = r
	g := gateOf(metered)
	switch s := g.inner; {
	case s.Bool != nil:
		if *s.Bool {
			made[metered] = nil
		}
	case g.unique:
	case s.Ref != nil:
		// Whatever is reached meanwhile, as in a cycle, holds r. A copy is
		// right if the target is complete, and takes nothing if it is not.
		if usesOnly(s, "Ref") {
			if target := made.rule(s.Ref); target != nil {
				*r = *target
				made[metered] = target
			}
		}
	case s.AnyOf != nil && usesOnly(s, "AnyOf"):
		var alternatives []*rule
		for _, alternative := range s.AnyOf {
			alternatives = append(alternatives, made.rule(alternative))
		}
		r.anyOf = alternatives
	case usesOnly(s, "Types", "Enum", "Properties", "AdditionalProperties", "Required", "MinProperties", "MaxProperties",
		"Items2020", "MinItems", "MaxItems", "MinLength", "MaxLength", "Pattern", "Minimum", "Maximum", "ExclusiveMinimum", "ExclusiveMaximum"):
		*r = made.translate(s)
	}
	g.rule = made[metered]
	return g.rule
}

func (made ruleMaker) translate(s *jsonschema.Schema) rule {
	r := rule{
		types:         math.MaxUint8,
		properties:    map[string]property{},
		propertyCount: spanOf(s.MinProperties, s.MaxProperties),
		items:         made.rule(s.Items2020),
		itemCount:     spanOf(s.MinItems, s.MaxItems),
		length:        spanOf(s.MinLength, s.MaxLength),
		above:         math.Inf(-1),
		below:         math.Inf(1),
		integers:      span{math.MinInt, math.MaxInt},
	}
	if s.Types != nil {
		r.types = 0
		for _, name := range s.Types.ToStrings() {
			r.types |= typeSets[name]
		}
	}
	if s.Enum != nil {
		r.types &= stringType
		r.enum = map[string]bool{}
		for _, value := range s.Enum.Values {
			if text, ok := value.(string); ok {
				r.enum[text] = true
			}
		}
	}
	if s.Pattern != nil {
		r.pattern = s.Pattern.(*pattern)
	}
	r.bounded = s.Minimum != nil || s.Maximum != nil
	if low, high := bound(s.Minimum, &r.above, &r.integers.low), bound(s.Maximum, &r.below, &r.integers.high); !low || !high {
		r.integers = span{1, 0}
	}
	if s.ExclusiveMinimum != nil {
		rounded, _ := s.ExclusiveMinimum.Float64()
		r.bounded, r.integers, r.above = true, span{1, 0}, max(r.above, rounded)
	}
	if s.ExclusiveMaximum != nil {
		rounded, _ := s.ExclusiveMaximum.Float64()
		r.bounded, r.integers, r.below = true, span{1, 0}, min(r.below, rounded)
	}

	switch others := s.AdditionalProperties.(type) {
	case bool:
		if !others {
			r.others = &rule{}
		}
	case *jsonschema.Schema:
		r.others = made.rule(others)
	}
	for name, schema := range s.Properties {
		r.properties[name] = property{rule: made.rule(schema)}
	}
	for _, name := range s.Required {
		r.properties[name] = property{rule: r.property([]byte(name)).rule, required: true}
	}
	r.required = len(s.Required)
	return r
}

// bound sets one end of the numbers that a rule takes, and reports whether whole is exact.
func bound(exact *big.Rat, rounded *float64, whole *int) bool {
	if exact == nil {
		return true
	}
	*rounded, _ = exact.Float64()
	n, err := strconv.Atoi(exact.RatString())
	*whole = n
	return err == nil
}

// usesOnly reports whether s asserts nothing but by the named fields. It reads
// the library's struct, so a keyword added there is never silently passed over.
func usesOnly(s *jsonschema.Schema, fields ...string) bool {
	rest := *s
	v := reflect.ValueOf(&rest).Elem()
	for _, name := range append(fields, "DraftVersion", "Location", "ID", "Anchor",
		"Title", "Description", "Default", "Comment", "ReadOnly", "WriteOnly", "Examples", "Deprecated") {
		v.FieldByName(name).SetZero()
	}
	for _, field := range v.Fields() {
		if field.CanSet() && !field.IsZero() {
			return false
		}
	}
	return true
}
