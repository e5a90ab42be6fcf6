package strict

import "slices"

// ResultProperty holds a result that is not an object, which older clients refuse.
const ResultProperty = "result"

const filesSchema = `{"type":"array","description":"The files that the tool wrote. Their contents follow the text, in this order.",` +
	`"items":{"type":"object","required":["name"],"properties":{"name":{"type":"string"},"mime_type":{"type":"string"},` +
	`"size":{"type":"integer","description":"In bytes."}}}}`

// Output returns a schema that every result which fits the original fits too.
// Clients compile it and check results with it, each in its own dialect, and one
// schema that does not compile costs them the whole list. So it has only the
// keywords on which all dialects agree. Its JSON is nil if the original names no type.
//
// With files, the result's "files" are described as summaries without contents.
func Output(raw []byte, files bool) (Schema, error) {
	original, err := parse(raw)
	if err != nil {
		return Schema{}, err
	}
	root := loosen(original, len(raw))
	if files {
		summaries, _ := parse([]byte(filesSchema))
		root.remove("allOf", "anyOf", "enum", "const") // they may describe the files with their contents
		root.set("type", "object")
		if root.child("properties") == nil {
			root.set("properties", newObject())
		}
		root.child("properties").set("files", summaries)
	}
	switch {
	case !root.has("type"):
		return Schema{}, nil
	case root.text("type") == "object":
		root.remove("allOf", "anyOf", "enum", "const")
		return Schema{JSON: encode(nil, root)}, nil
	default:
		return Schema{JSON: encode(nil, wrap(ResultProperty, root)), Wrapped: true}, nil
	}
}

func wrap(property string, s *object) *object {
	return newObject("type", "object", "properties", newObject(property, s), "required", []any{property})
}

// loosen returns a copy with no references and only plain keywords. It accepts all that the original does.
func loosen(root *object, size int) *object {
	l := loosener{budget: 2*size + 64<<10}
	return l.copy(root, root)
}

type loosener struct {
	// budget is the bytes left to write, as references can multiply a schema's size. Past it, parts become {}.
	budget int
	path   []*object
}

const maxLooseDepth = 24

var plainKeywords = []string{
	"type", "title", "description", "enum", "const", "required",
	"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems",
}

func (l *loosener) copy(value any, base *object) *object {
	s, _ := value.(*object)
	l.budget -= 8
	if s == nil || l.budget < 0 || len(l.path) > maxLooseDepth || slices.Contains(l.path, s) {
		return newObject()
	}
	l.path = append(l.path, s)
	defer func() { l.path = l.path[:len(l.path)-1] }()
	if startsResource(s) {
		base = s
	}
	if s.has("$ref") { // what stands beside it counts in some drafts only
		l.budget -= len(s.text("$ref"))
		out := l.copy(resolve(base, s.text("$ref")))
		l.keep(out, s, "title", "description")
		return out
	}
	out := newObject()
	l.keep(out, s, plainKeywords...)
	if kinds := s.list("type"); len(kinds) == 1 {
		out.set("type", kinds[0])
	}
	if len(s.list("enum")) == 0 {
		out.remove("enum")
	}
	if properties := s.child("properties"); properties != nil {
		copied := newObject()
		for _, name := range properties.keys {
			l.budget -= len(name)
			copied.set(name, l.copy(properties.get(name), base))
		}
		out.set("properties", copied)
	}
	if others := s.get("additionalProperties"); others != nil && !s.has("patternProperties") {
		if _, isBool := others.(bool); !isBool {
			others = l.copy(others, base)
		}
		out.set("additionalProperties", others)
	}
	if items := s.child("items"); items != nil && !s.has("prefixItems") {
		out.set("items", l.copy(items, base))
	}
	for _, keywords := range [][2]string{{"allOf", "allOf"}, {"oneOf", "anyOf"}, {"anyOf", "anyOf"}} {
		var parts []any
		for _, part := range s.list(keywords[0]) {
			parts = append(parts, l.copy(part, base))
		}
		if len(parts) > 0 {
			out.set(keywords[1], parts)
		}
	}
	return out
}

func (l *loosener) keep(out, from *object, keywords ...string) {
	for _, keyword := range keywords {
		if from.has(keyword) {
			out.set(keyword, from.get(keyword))
			l.budget -= len(keyword) + len(encode(nil, from.get(keyword)))
		}
	}
}
