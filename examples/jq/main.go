// Jq runs a jq filter over JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/itchyny/gojq"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	Filter    string          `json:"filter" minLength:"1" description:"A jq filter, such as .items[] | select(.price > 10) | .name"`
	Input     json.RawMessage `json:"input,omitempty" description:"The JSON value to filter. It is null if neither input nor text is given."`
	Text      *string         `json:"text" description:"In place of input: JSON as text. It may hold several values, as JSON Lines does, and each is filtered."`
	Variables map[string]any  `json:"variables,omitempty" description:"Values for the filter to use as $name."`
}

type output struct {
	Results []json.RawMessage `json:"results" description:"Every value that the filter produced, in order."`
}

func query(_ context.Context, in input) (output, error) {
	if in.Text != nil && in.Input != nil {
		return output{}, tool.InvalidInput("give input or text, not both")
	}
	source := "null"
	if in.Text != nil {
		source = strings.TrimPrefix(*in.Text, "\ufeff")
	} else if in.Input != nil {
		source = string(in.Input)
	}
	values := newValues(source)
	code, variables, err := compile(in, values)
	if err != nil {
		return output{}, err
	}

	var out output
	for value, more := values.Next(); more; value, more = values.Next() {
		if err, ok := value.(error); ok {
			return output{}, err
		}
		results := code.Run(value, variables...)
		for result, more := results.Next(); more; result, more = results.Next() {
			if err, ok := result.(error); ok {
				if halt, ok := errors.AsType[*gojq.HaltError](err); ok && halt.Value() == nil && halt.ExitCode() == 0 {
					return out, nil
				}
				return output{}, err
			}
			encoded, err := gojq.Marshal(result)
			if err != nil {
				return output{}, err
			}
			out.Results = append(out.Results, encoded)
		}
	}
	return out, nil
}

// compile gives the filter no loader, so it sees no environment and imports no module.
func compile(in input, values gojq.Iter) (code *gojq.Code, variables []any, err error) {
	parsed, err := gojq.Parse(in.Filter)
	if syntax, ok := errors.AsType[*gojq.ParseError](err); ok {
		return nil, nil, tool.InvalidInput("filter: %v, at byte %d", err, syntax.Offset)
	} else if err != nil {
		return nil, nil, tool.InvalidInput("filter: %v", err)
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(in.Variables)) {
		names, variables = append(names, "$"+strings.TrimPrefix(name, "$")), append(variables, in.Variables[name])
	}
	if code, err = gojq.Compile(parsed, gojq.WithVariables(names), gojq.WithInputIter(values)); err != nil {
		return nil, nil, tool.InvalidInput("filter: %v", err)
	}
	return code, variables, nil
}

// values is a gojq.Iter over a stream of JSON. Numbers keep every digit.
type values struct {
	decoder *json.Decoder
	count   int
}

func newValues(source string) *values {
	decoder := json.NewDecoder(strings.NewReader(source))
	decoder.UseNumber()
	return &values{decoder: decoder}
}

func (v *values) Next() (value any, more bool) {
	v.count++
	if err := v.decoder.Decode(&value); errors.Is(err, io.EOF) {
		return nil, false
	} else if err != nil {
		return tool.InvalidInput("text: value %d is not JSON: %v", v.count, err), true
	}
	return value, true
}

func init() { tool.Handle(query) }

func main() {}
