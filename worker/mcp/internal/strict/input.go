// Package strict rewrites a tool's schemas in the subset of JSON Schema that
// MCP clients and model APIs accept. The result is only ever listed: the host
// checks every call against the original.
package strict

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// InputProperty holds an input that is not an object, as arguments always are one.
const InputProperty = "input"

const (
	dialect = "https://json-schema.org/draft/2020-12/schema"
	// maxNote bounds the rules that are quoted in a description.
	maxNote = 2000
)

// A Schema is ready to be listed.
type Schema struct {
	JSON json.RawMessage
	// Wrapped means that the tool's own value is under [InputProperty] or [ResultProperty].
	Wrapped bool
}

// Input returns an object schema with properties, and with no alternatives, conditions or reference at its top.
func Input(raw []byte) (Schema, error) {
	root, err := parse(raw)
	if err != nil {
		return Schema{}, err
	}
	if listed, whole := reshape(root); whole {
		return listed, nil
	}
	root, _ = parse(raw)
	listed, _ := reshape(loosen(root, len(raw)))
	return listed, nil
}

// reshape changes root, and reports whether its references still mean what they did.
func reshape(root *object) (_ Schema, whole bool) {
	targets, whole := map[string]*object{}, true
	walk(root, func(s *object) {
		if s.has("$ref") {
			targets[s.text("$ref")], _ = resolve(root, s.text("$ref"))
		}
		if s != root && startsResource(s) || s.has("$dynamicRef") || s.has("$recursiveRef") {
			whole = false
		}
	})
	wasObject := root.text("type") == "object"
	walk(root, tidy)

	listed, wrapped := root, !takesObject(root, root, map[*object]bool{})
	if wrapped {
		listed = wrap(InputProperty, root)
		root.moveTo(listed, "$schema", "$defs", "definitions")
	} else {
		flatten(root)
	}
	for reference, before := range targets {
		if after, _ := resolve(listed, reference); after == nil || after != before || after == root && !wasObject {
			whole = false
		}
	}
	return Schema{JSON: encode(nil, listed), Wrapped: wrapped}, whole
}

var (
	holdsOne = []string{
		"items", "additionalItems", "contains", "additionalProperties", "unevaluatedProperties", "unevaluatedItems",
		"propertyNames", "not", "if", "then", "else", "contentSchema",
	}
	holdsList = []string{"items", "prefixItems", "allOf", "anyOf", "oneOf"}
	holdsMap  = []string{"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)

// walk visits a schema and then its subschemas. It spells out those that are true or false, which many clients cannot read.
func walk(s *object, visit func(*object)) {
	visit(s)
	into := func(value any) any {
		switch value := value.(type) {
		case *object:
			walk(value, visit)
		case bool:
			if value {
				return newObject()
			}
			return newObject("not", newObject())
		}
		return value
	}
	for _, keyword := range holdsOne {
		if _, isBool := s.get(keyword).(bool); s.has(keyword) && (!isBool || !strings.HasSuffix(keyword, "Properties")) {
			s.set(keyword, into(s.get(keyword)))
		}
	}
	for _, keyword := range holdsList {
		for i, item := range s.list(keyword) {
			s.list(keyword)[i] = into(item)
		}
	}
	for _, keyword := range holdsMap {
		members := s.child(keyword)
		for _, name := range members.names() {
			members.set(name, into(members.get(name)))
		}
	}
}

// onlyRE2 matches what a pattern may hold in Go, and not in JavaScript or Python.
var onlyRE2 = regexp.MustCompile(`\(\?[^:]|\\[pPAzQ]|\\x\{|\[:\^?[a-z]+:\]`)

// tidy respells one schema in the current dialect.
func tidy(s *object) {
	// x-mcp-header would let an author copy arguments into HTTP headers, and a faulty one hides the tool.
	s.remove("$id", "id", "x-mcp-header")
	if s.text("$schema") != dialect {
		s.remove("$schema")
	}
	if tuple, ok := s.get("items").([]any); ok {
		if s.remove("items"); len(tuple) > 0 {
			s.set("prefixItems", tuple)
		}
		if s.has("additionalItems") {
			s.set("items", s.get("additionalItems"))
		}
	}
	s.remove("additionalItems")
	if s.has("type") && allows(s, "array") && !s.has("items") {
		s.set("items", newObject())
	}
	for _, bound := range [][2]string{{"exclusiveMinimum", "minimum"}, {"exclusiveMaximum", "maximum"}} {
		if exclusive, isBool := s.get(bound[0]).(bool); isBool {
			if s.remove(bound[0]); exclusive && s.has(bound[1]) {
				s.set(bound[0], s.get(bound[1]))
				s.remove(bound[1])
			}
		}
	}
	if pattern := s.text("pattern"); onlyRE2.MatchString(pattern) {
		s.remove("pattern")
		describe(s, "It must match the RE2 pattern "+pattern)
	}
}

func describe(s *object, sentence string) {
	s.set("description", strings.TrimSpace(s.text("description")+" "+sentence))
}

// takesObject reports whether some object may fit a schema.
func takesObject(s, root *object, known map[*object]bool) bool {
	if answer, ok := known[s]; ok || s == nil {
		return answer || s == nil
	}
	known[s] = true // for a schema that contains itself
	fits := func(part any) bool { o, _ := part.(*object); return takesObject(o, root, known) }
	isObject := func(value any) bool { _, ok := value.(*object); return ok }
	target, _ := resolve(root, s.text("$ref"))
	known[s] = allows(s, "object") && fits(target) &&
		(!s.has("const") || isObject(s.get("const"))) &&
		(!s.has("enum") || slices.ContainsFunc(s.list("enum"), isObject)) &&
		(!s.has("anyOf") || slices.ContainsFunc(s.list("anyOf"), fits)) &&
		(!s.has("oneOf") || slices.ContainsFunc(s.list("oneOf"), fits)) &&
		!slices.ContainsFunc(s.list("allOf"), func(part any) bool { return !fits(part) })
	return known[s]
}

// plainName is what model APIs allow in the name of an argument.
var plainName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)

// flatten lists at the top the properties of every part of root, and words the rules that cannot stay there.
func flatten(root *object) {
	g := gatherer{root: root, seen: map[*object]bool{}, properties: newObject(), required: newObject(), choices: map[string]*object{}}
	g.gather(root, true)
	for i := 0; i < len(g.alternatives); i++ {
		g.gather(g.alternatives[i], false)
	}
	if target, _ := resolve(root, root.text("$ref")); !root.has("description") && target.has("description") {
		root.set("description", target.get("description"))
	}

	rules, properties, odd := newObject(), newObject(), newObject()
	root.moveTo(rules, "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else")
	root.remove("$ref", "allOf", "required")
	for _, name := range g.properties.keys {
		if plainName.MatchString(name) {
			properties.set(name, g.schemaOf(name))
		} else {
			odd.set(name, g.schemaOf(name))
		}
	}
	root.set("type", "object")
	root.set("properties", properties)
	if len(odd.keys) > 0 {
		rules.set("properties", odd)
		root.remove("additionalProperties", "unevaluatedProperties")
	}
	for _, name := range g.required.keys {
		holder := root
		if !properties.has(name) {
			holder = rules
		}
		holder.set("required", append(holder.list("required"), name))
	}
	if note := encode(nil, rules); len(note) > maxNote {
		describe(root, "The arguments have further rules, which an error will name.")
	} else if len(rules.keys) > 0 {
		describe(root, "The arguments must also fit this JSON Schema: "+string(note))
	}
}

type gatherer struct {
	root                 *object
	seen                 map[*object]bool
	alternatives         []*object
	properties, required *object
	// choices holds, by their JSON, the schemas of a property that only alternatives have.
	choices map[string]*object
}

// gather takes the properties of a part, which applies always or is one of several alternatives.
func (g *gatherer) gather(s *object, always bool) {
	if s == nil || g.seen[s] {
		return
	}
	g.seen[s] = true
	for _, name := range s.child("properties").names() {
		property := s.child("properties").child(name)
		if !g.properties.has(name) {
			if g.properties.set(name, property); !always {
				g.choices[name] = newObject()
			}
		}
		if choices := g.choices[name]; choices != nil {
			choices.set(string(encode(nil, property)), property)
		}
	}
	for _, name := range s.list("required") {
		if name, ok := name.(string); ok && always {
			g.required.set(name, true)
		}
	}
	target, _ := resolve(g.root, s.text("$ref"))
	for _, part := range append([]any{target}, s.list("allOf")...) {
		part, _ := part.(*object)
		g.gather(part, always)
	}
	for _, part := range slices.Concat(s.list("anyOf"), s.list("oneOf"), []any{s.get("then"), s.get("else")}) {
		if part, ok := part.(*object); ok {
			g.alternatives = append(g.alternatives, part)
		}
	}
}

func (g *gatherer) schemaOf(name string) any {
	choices := g.choices[name]
	if len(choices.names()) < 2 {
		return g.properties.get(name)
	}
	var all []any
	for _, key := range choices.keys {
		all = append(all, choices.get(key))
	}
	return newObject("anyOf", all)
}
