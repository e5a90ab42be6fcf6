package host

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/manifests"
)

// A manifest's schemas describe what the tool reads and writes. A caller sends
// a file where the tool reads a path, and gets back files that the tool did not print.

const filesSchema = `{"type":"array","description":"The files that the tool wrote.","items":` + jsonfile.Schema + `}`

// callersInputSchema returns the schema of what a caller sends.
func callersInputSchema(m *manifests.Manifest) json.RawMessage {
	if len(m.Files.In) == 0 {
		return m.InputSchema
	}
	return editObjectSchemas(m.InputSchema, func(schema []byte, isRoot bool) []byte {
		for _, name := range m.Files.In {
			old := jsonobject.Get(jsonobject.Get(schema, "properties"), name)
			if old == nil && !isRoot {
				continue
			}
			file := []byte(jsonfile.Schema)
			if description := jsonobject.Get(old, "description"); description != nil {
				file = jsonobject.Set(file, "description", description)
			}
			schema = setProperty(schema, name, file)
		}
		return schema
	})
}

// callersOutputSchema returns the schema of what a caller gets.
func callersOutputSchema(m *manifests.Manifest) json.RawMessage {
	schema := m.OutputSchema
	if !m.Files.Out {
		return schema
	}
	if wrapsResult(schema) {
		if jsonobject.Get(schema, "$id") == nil { // so that its references still start from itself
			schema = jsonobject.Set(schema, "$id", jsonobject.Quote("urn:toolhost:result"))
		}
		schema = setProperty([]byte(`{"type":"object","required":["result"]}`), "result", schema)
	}
	return editObjectSchemas(schema, func(schema []byte, isRoot bool) []byte {
		if isRoot || jsonobject.Get(schema, "additionalProperties") != nil {
			return setProperty(schema, "files", []byte(filesSchema))
		}
		return schema
	})
}

// wrapsResult reports whether an output may be something other than an object, and so has no place for "files".
func wrapsResult(outputSchema []byte) bool {
	kind := jsonobject.Get(outputSchema, "type")
	return kind != nil && string(kind) != `"object"`
}

func setProperty(schema []byte, name string, value []byte) []byte {
	properties := jsonobject.Get(schema, "properties")
	if !jsonobject.Is(properties) {
		properties = emptyObject
	}
	return jsonobject.Set(schema, "properties", jsonobject.Set(properties, name, value))
}

// editObjectSchemas edits a schema, and each part of it that describes the same object.
func editObjectSchemas(root []byte, edit func(schema []byte, isRoot bool) []byte) []byte {
	if string(root) == "false" {
		return root
	}
	if !jsonobject.Is(root) {
		root = []byte(`{"type":"object"}`)
	}
	e := schemaEditor{edit: edit}
	root = e.visit(root, 0)
	for i := 0; i < min(len(e.references), maxSchemaParts); i++ {
		if path := strings.Split(e.references[i], "/"); len(path) == 3 && path[0] == "#" {
			definitions := jsonobject.Get(root, path[1])
			if target := jsonobject.Get(definitions, path[2]); target != nil {
				root = jsonobject.Set(root, path[1], jsonobject.Set(definitions, path[2], e.visit(target, 1)))
			}
		}
	}
	return root
}

// maxSchemaParts bounds the work that an untrusted schema can cause. Parts past it are left as they are.
const maxSchemaParts = 64

type schemaEditor struct {
	edit       func(schema []byte, isRoot bool) []byte
	references []string
	visited    int
}

func (e *schemaEditor) visit(schema []byte, depth int) []byte {
	if e.visited++; e.visited > maxSchemaParts || !jsonobject.Is(schema) {
		return schema
	}
	var reference string
	if json.Unmarshal(jsonobject.Get(schema, "$ref"), &reference) == nil && !slices.Contains(e.references, reference) {
		e.references = append(e.references, reference)
	}
	for _, keyword := range []string{"then", "else"} {
		if part := jsonobject.Get(schema, keyword); part != nil {
			schema = jsonobject.Set(schema, keyword, e.visit(part, depth+1))
		}
	}
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		var parts []json.RawMessage
		if json.Unmarshal(jsonobject.Get(schema, keyword), &parts) != nil {
			continue
		}
		for i, part := range parts {
			parts[i] = e.visit(part, depth+1)
		}
		if list, err := json.Marshal(parts); err == nil {
			schema = jsonobject.Set(schema, keyword, list)
		}
	}
	return e.edit(schema, depth == 0)
}
