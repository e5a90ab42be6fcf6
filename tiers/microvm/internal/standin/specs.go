//go:build linux

package standin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

// A spec is one release's description of its API, in Swagger 2.
type spec struct {
	name  string
	Paths map[string]map[string]struct {
		Parameters []struct {
			In     string
			Schema struct {
				Ref string `yaml:"$ref"`
			}
		}
	}
	Definitions map[string]map[string]any
}

func readSpecs(dir string) (specs []spec, _ error) {
	if dir == "" {
		return nil, nil
	}
	files, _ := filepath.Glob(filepath.Join(dir, "firecracker-*.swagger.yaml"))
	if len(files) == 0 {
		return nil, fmt.Errorf("%s is set, and %s has no firecracker-*.swagger.yaml", SpecsVariable, dir)
	}
	for _, file := range files {
		s := spec{name: filepath.Base(file)}
		text, err := os.ReadFile(file)
		if err == nil {
			err = yaml.Unmarshal(text, &s)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		// Firecracker refuses unknown fields, though its description does not say so.
		for _, definition := range s.Definitions {
			if definition["properties"] != nil {
				definition["additionalProperties"] = false
			}
		}
		specs = append(specs, s)
	}
	return specs, nil
}

var placeholder = regexp.MustCompile(`\{\w+\}`)

func (s spec) check(method, path string, body []byte) error {
	for pattern, operations := range s.Paths {
		operation, found := operations[strings.ToLower(method)]
		if matches, _ := filepath.Match(placeholder.ReplaceAllString(pattern, "*"), path); !found || !matches {
			continue
		}
		for _, parameter := range operation.Parameters {
			if parameter.In == "body" {
				return s.validate(parameter.Schema.Ref, body)
			}
		}
		return nil
	}
	return fmt.Errorf("%s has no %s %s", s.name, method, path)
}

func (s spec) validate(ref string, body []byte) error {
	text, err := json.Marshal(map[string]any{"definitions": s.Definitions, "$ref": ref})
	if err != nil {
		return err
	}
	document, _ := jsonschema.UnmarshalJSON(bytes.NewReader(text)) // it was just encoded
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft4)
	if err := compiler.AddResource(s.name, document); err != nil {
		return err
	}
	schema, err := compiler.Compile(s.name)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}
