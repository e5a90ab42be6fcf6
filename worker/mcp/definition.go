package mcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolhost/toolhost/internal/nearest"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/mcp/internal/strict"
)

// legalName is what every client and model API accepts.
var legalName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

// A definition is a tool as clients are told of it.
type definition struct {
	source        client.Tool
	input, output strict.Schema
	// listed is nil if the tool cannot be listed, and fault is then why.
	listed *sdk.Tool
	fault  error
}

func define(t client.Tool) *definition {
	d := &definition{source: t}
	var inputErr, outputErr error
	d.input, inputErr = strict.Input(t.InputSchema)
	d.output, outputErr = strict.Output(t.OutputSchema, t.FilesOut)
	switch {
	case !legalName.MatchString(t.Name):
		d.fault = fmt.Errorf("%.80q is left out: clients take only names of up to 64 letters, digits, _ and -", t.Name)
	case t.Refusal != "":
		d.fault = fmt.Errorf("%q is left out: %s", t.Name, t.Refusal)
	case inputErr != nil || outputErr != nil:
		d.fault = fmt.Errorf("%q is left out: its schema cannot be read: %w", t.Name, cmp.Or(inputErr, outputErr))
	default:
		d.listed = &sdk.Tool{
			Name: t.Name, Description: cmp.Or(t.Description, t.Name), InputSchema: d.input.JSON,
			Annotations: &sdk.ToolAnnotations{
				ReadOnlyHint: t.ReadOnly, DestructiveHint: new(!t.ReadOnly), IdempotentHint: t.Idempotent, OpenWorldHint: new(t.OpenWorld),
			},
			Meta: sdk.Meta{"toolhost/version": t.Version, "toolhost/tier": t.Tier.String(), "toolhost/review": t.Review},
		}
		if d.output.JSON != nil {
			d.listed.OutputSchema = d.output.JSON
		}
	}
	return d
}

// describes reports whether define would make the same of t.
func (d *definition) describes(t *client.Tool) bool {
	plain := func(t *client.Tool) [11]any {
		return [...]any{t.Name, t.Version, t.Description, t.Tier, t.Review, t.Refusal, t.TimeoutMillis, t.ReadOnly, t.OpenWorld, t.Idempotent, t.FilesOut}
	}
	return plain(&d.source) == plain(t) && bytes.Equal(d.source.InputSchema, t.InputSchema) && bytes.Equal(d.source.OutputSchema, t.OutputSchema)
}

// Formats names the APIs that [Definitions] writes for.
func Formats() []string { return []string{"openai", "openai-responses", "anthropic", "mcp"} }

// CheckFormat returns an error unless format is one of [Formats].
func CheckFormat(format string) error {
	if !slices.Contains(Formats(), format) {
		return fmt.Errorf("unknown format %.40q; %s", format, nearest.Hint(format, Formats()))
	}
	return nil
}

// Definitions returns a value to encode as JSON: the "tools" of a request to a model's
// API or, for "mcp", the result of tools/list. The notes are for whoever uses it.
func Definitions(format string, tools []client.Tool) (_ any, notes []string, _ error) {
	if err := CheckFormat(format); err != nil {
		return nil, nil, err
	}
	type entry struct {
		Type        string          `json:"type,omitempty"`
		Function    *entry          `json:"function,omitempty"`
		Name        string          `json:"name,omitempty"`
		Description string          `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
		InputSchema json.RawMessage `json:"input_schema,omitempty"`
		Strict      *bool           `json:"strict,omitempty"`
	}
	entries := []any{}
	for _, t := range tools {
		d := define(t)
		if d.fault != nil {
			notes = append(notes, d.fault.Error())
			continue
		}
		if d.input.Wrapped && format != "mcp" {
			notes = append(notes, fmt.Sprintf("%q takes no object: call it with the value of the argument %q", t.Name, strict.InputProperty))
		}
		e := entry{Name: t.Name, Description: strings.TrimSpace(d.listed.Description), Parameters: d.input.JSON}
		switch format {
		case "openai":
			entries = append(entries, entry{Type: "function", Function: &e})
		case "openai-responses":
			e.Type, e.Strict = "function", new(false) // strict mode would make every argument required
			entries = append(entries, e)
		case "anthropic":
			e.InputSchema, e.Parameters = e.Parameters, nil
			entries = append(entries, e)
		default:
			entries = append(entries, d.listed)
		}
	}
	if format == "mcp" {
		return map[string]any{"tools": entries}, notes, nil
	}
	return entries, notes, nil
}
