package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/internal/plaintext"
)

// Bounds on a message, which goes into a model's context.
const (
	maxProblems = 5
	maxListed   = 12
	maxQuoted   = 60
	maxMessage  = 400 // of one problem
)

type failure = jsonschema.ValidationError

// explain words the first few problems with value, each after its JSON path.
func (v *validator) explain(f *failure, value any) string {
	leaves := leavesOf(f, nil)
	slices.SortStableFunc(leaves, func(a, b *failure) int {
		// Shorter first puts indices in order.
		return slices.CompareFunc(a.InstanceLocation, b.InstanceLocation, func(a, b string) int {
			return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
		})
	})
	var problems []string
	for _, leaf := range leaves[:min(len(leaves), 4*maxProblems)] {
		if problem := v.problem(leaf, value); !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	if len(problems) > maxProblems {
		problems = append(problems[:maxProblems], "and more")
	}
	return cmp.Or(strings.Join(problems, "; "), "$: does not fit the schema")
}

// leavesOf gathers the failures that name a keyword. Of alternatives, it follows
// the only one that the value's type suits, if there is just one.
func leavesOf(f *failure, leaves []*failure) []*failure {
	switch f.ErrorKind.(type) {
	case nil:
		return leaves
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		for _, cause := range f.Causes {
			leaves = leavesOf(cause, leaves)
		}
		return leaves
	case *kind.AnyOf, *kind.OneOf:
		suited := slices.DeleteFunc(slices.Clone(f.Causes), func(cause *failure) bool { return wrongType(cause, f) != nil })
		if len(suited) == 1 && suited[0] != omitted {
			return leavesOf(suited[0], leaves)
		}
	}
	return append(leaves, f)
}

// wrongType returns the reason if an alternative failed only for the type of the value at choice.
func wrongType(alternative, choice *failure) *kind.Type {
	for len(alternative.Causes) == 1 {
		alternative = alternative.Causes[0]
	}
	if k, ok := alternative.ErrorKind.(*kind.Type); ok && len(alternative.InstanceLocation) == len(choice.InstanceLocation) {
		return k
	}
	return nil
}

func (v *validator) problem(f *failure, value any) string {
	return printable(path(f.InstanceLocation, value), maxMessage/2) + ": " + printable(v.describe(f, value, true), maxMessage)
}

// describe words one failure; nested says whether to word those within it too.
func (v *validator) describe(f *failure, value any, nested bool) string {
	switch k := f.ErrorKind.(type) {
	case *kind.Type:
		return "expected " + strings.Join(k.Want, " or ") + ", got " + k.Got
	case *kind.Required:
		return "missing required " + plural(len(k.Missing)) + " " + list(k.Missing, quote)
	case *kind.AdditionalProperties:
		return v.unknownProperties(f, k.Properties)
	case *kind.Enum:
		return "must be one of " + list(k.Want, show) + ", got " + show(k.Got)
	case *kind.Const:
		return "must be " + show(k.Want) + ", got " + show(k.Got)
	case *kind.Minimum:
		return compare("at least", k.Want, k.Got)
	case *kind.Maximum:
		return compare("at most", k.Want, k.Got)
	case *kind.ExclusiveMinimum:
		return compare("greater than", k.Want, k.Got)
	case *kind.ExclusiveMaximum:
		return compare("less than", k.Want, k.Got)
	case *kind.MultipleOf:
		return compare("a multiple of", k.Want, k.Got)
	case *kind.MinLength:
		return fmt.Sprintf("length must be at least %d, got %d", k.Want, k.Got)
	case *kind.MaxLength:
		return fmt.Sprintf("length must be at most %d, got %d", k.Want, k.Got)
	case *kind.MinItems:
		return fmt.Sprintf("the number of items must be at least %d, got %d", k.Want, k.Got)
	case *kind.MaxItems:
		return fmt.Sprintf("the number of items must be at most %d, got %d", k.Want, k.Got)
	case *kind.MinContains:
		return fmt.Sprintf(`at least %d items must fit the schema under "contains", and %d do`, k.Want, len(k.Got))
	case *kind.MaxContains:
		return fmt.Sprintf(`at most %d items may fit the schema under "contains", and %d do`, k.Want, len(k.Got))
	case *kind.Pattern:
		return "must match the pattern " + printable(k.Want, maxMessage/2) + ", got " + quote(k.Got)
	case *kind.Format:
		return fmt.Sprintf("%s is not a valid %s: %v", show(k.Got), k.Want, k.Err)
	case *kind.PropertyNames:
		text := "the key " + quote(k.Property) + " is not allowed"
		if causes := leavesOf(&failure{ErrorKind: &kind.Group{}, Causes: f.Causes}, nil); nested && len(causes) > 0 {
			text += ": " + v.describe(causes[0], nil, false)
		}
		return text
	case *kind.FalseSchema:
		return "is not allowed here"
	case *kind.Not:
		return `must not fit the schema under "not"`
	case *kind.RefCycle:
		return "the schema refers to itself without end; its author must mend it"
	case *kind.AnyOf, *kind.OneOf:
		return v.alternatives(f, value, nested)
	}
	return f.ErrorKind.LocalizedString(message.NewPrinter(language.English))
}

func (v *validator) alternatives(f *failure, value any, nested bool) string {
	if len(f.Causes) == 0 {
		return "fits more than one of the alternatives, and must fit exactly one"
	}
	if !nested {
		return "fits none of the alternatives"
	}
	var reasons []string
	for i, cause := range f.Causes[:min(len(f.Causes), maxProblems)] {
		if leaves := leavesOf(cause, nil); len(leaves) > 0 {
			reason := v.describe(leaves[0], value, false)
			if at := leaves[0].InstanceLocation; len(at) > len(f.InstanceLocation) {
				reason = path(at, value) + ": " + reason
			}
			reasons = append(reasons, fmt.Sprintf("(%d) %s", i+1, reason))
		}
	}
	return "fits none of the alternatives: " + strings.Join(reasons, " ")
}

func (v *validator) unknownProperties(f *failure, names []string) string {
	var known []string
	if g := v.gates[f.SchemaURL]; g != nil {
		known = slices.Sorted(maps.Keys(g.inner.Properties))
	}
	slices.Sort(names)
	unmatched := false
	text := "unknown " + plural(len(names)) + " " + list(names, func(name string) string {
		if match, ok := nearest.Name(name, known); ok {
			return quote(name) + " (did you mean " + quote(match) + "?)"
		}
		unmatched = true
		return quote(name)
	})
	if unmatched && len(known) > 0 {
		text += " (allowed: " + list(known, quote) + ")"
	}
	return text
}

var identifier = regexp.MustCompile(`^[A-Za-z_$][\w$]{0,59}$`)

// path writes a location as JSONPath does. It needs the value to tell an index from a key.
func path(steps []string, value any) string {
	var b strings.Builder
	b.WriteByte('$')
	for _, step := range steps {
		index, err := strconv.Atoi(step)
		items, isArray := value.([]any)
		object, isObject := value.(map[string]any)
		switch value = object[step]; {
		case err == nil && !isObject:
			b.WriteString("[" + step + "]")
			if isArray && 0 <= index && index < len(items) {
				value = items[index]
			}
		case identifier.MatchString(step):
			b.WriteString("." + step)
		default:
			b.WriteString("[" + quote(step) + "]")
		}
	}
	return b.String()
}

func plural(n int) string {
	if n == 1 {
		return "property"
	}
	return "properties"
}

func list[T any](values []T, word func(T) string) string {
	var words []string
	for _, value := range values[:min(len(values), maxListed)] {
		words = append(words, word(value))
	}
	if len(values) > maxListed {
		words = append(words, fmt.Sprintf("and %d more", len(values)-maxListed))
	}
	return strings.Join(words, ", ")
}

func compare(relation string, want, got *big.Rat) string {
	decimal := func(r *big.Rat) string {
		places, _ := r.FloatPrec()
		return clip(r.FloatString(places))
	}
	return "must be " + relation + " " + decimal(want) + ", got " + decimal(got)
}

func show(value any) string {
	if text, ok := value.(string); ok {
		return quote(text)
	}
	encoded, _ := json.Marshal(value) // it came from JSON
	return clip(string(encoded))
}

func quote(text string) string { return plaintext.Quote(cut(text, maxQuoted)) }

func clip(text string) string { return printable(text, maxQuoted) }

func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

// printable cuts text, and keeps it from steering a terminal or breaking a header.
func printable(text string, limit int) string { return plaintext.Line(cut(text, limit)) }
