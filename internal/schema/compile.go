package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Ceilings on a schema. The library's compiler is quadratic in subschemas, and
// keeps the whole path of each.
const (
	maxSchemaBytes  = 1 << 20
	maxSchemaDepth  = 64
	maxSchemaValues = 50_000
	maxSubschemas   = 5_000
	maxPathBytes    = 2_048
)

// location is the schema's own URL. A relative $ref resolves beside it, and is refused.
const (
	origin   = "toolhost:///"
	location = origin + "schema"
)

func parseSchema(raw []byte) (any, error) {
	if len(raw) > maxSchemaBytes {
		return nil, fmt.Errorf("the schema has %d bytes, and the limit is %d", len(raw), maxSchemaBytes)
	}
	if _, err := scan(raw, nil, maxSchemaDepth); err != nil {
		return nil, fmt.Errorf("cannot read the schema: %w", err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(raw))
	if err != nil {
		return nil, err
	}
	return document, new(census).count(document, 0)
}

type census struct{ values, subschemas int }

func (c *census) count(value any, pathBytes int) error {
	c.values++
	switch value := value.(type) {
	case json.Number:
		if numberSize(value) > maxNumberSize {
			return fmt.Errorf("the schema's number %s has more than %d digits, written out", clip(string(value)), maxNumberSize)
		}
	case bool:
		c.subschemas++
	case []any:
		for _, item := range value {
			if err := c.count(item, pathBytes); err != nil {
				return err
			}
		}
	case map[string]any:
		c.subschemas++
		for _, key := range []string{"$id", "id"} {
			id, _ := value[key].(string)
			pathBytes += len(id)
		}
		for key, item := range value {
			if err := c.count(item, pathBytes+len(key)); err != nil {
				return err
			}
		}
	}
	switch {
	case c.values > maxSchemaValues:
		return fmt.Errorf("the schema has more than %d values; make it smaller", maxSchemaValues)
	case c.subschemas > maxSubschemas:
		return fmt.Errorf("the schema has more than %d objects and booleans; share repeated parts with $ref", maxSubschemas)
	case pathBytes > maxPathBytes:
		return fmt.Errorf("the names on one path through the schema have more than %d bytes; shorten them", maxPathBytes)
	}
	return nil
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) { return nil, errors.ErrUnsupported }

func newValidator(document any) (*validator, error) {
	v := &validator{gates: map[string]*gate{}, patterns: map[string]*pattern{}}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(noLoader{})
	compiler.UseRegexpEngine(v.compilePattern)
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	var err error
	if v.root, err = compiler.Compile(location); err != nil {
		return nil, explainCompile(err)
	}
	roots := []*jsonschema.Schema{v.root}
	for _, pointer := range dynamicAnchors(document, "#", nil) {
		// A failure means that this one is data, such as a const, and not a schema.
		if s, err := compiler.Compile(location + pointer); err == nil {
			roots = append(roots, s)
		}
	}
	for _, s := range roots {
		v.install(s)
	}
	rules := ruleMaker{}
	rules.rule(v.root)
	for _, g := range v.gates {
		rules.rule(g.outer)
	}
	return v, nil
}

// dynamicAnchors finds the subschemas that a $dynamicRef can reach with no other link to them.
func dynamicAnchors(value any, pointer string, found []string) []string {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			found = dynamicAnchors(item, pointer+"/"+strconv.Itoa(i), found)
		}
	case map[string]any:
		if _, ok := value["$dynamicAnchor"].(string); ok {
			found = append(found, pointer)
		}
		for key, item := range value {
			found = dynamicAnchors(item, pointer+"/"+url.PathEscape(pointerEscaper.Replace(key)), found)
		}
	}
	return found
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

func explainCompile(err error) error {
	if load, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return fmt.Errorf("the schema names %s, and nothing is ever fetched: a $ref must point into the schema (as #/$defs/name), "+
			"and $schema must be https://json-schema.org/draft/2020-12/schema or an earlier standard draft", quote(strings.TrimPrefix(load.URL, origin)))
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if cause, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			return errors.New("not a valid JSON Schema: " + new(validator).explain(cause, nil))
		}
	}
	return errors.New("not a valid JSON Schema: " + printable(strings.ReplaceAll(err.Error(), location, ""), maxMessage))
}
