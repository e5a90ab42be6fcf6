// Calculator evaluates arithmetic in exact fractions, and rounds once, at the end.
package main

import (
	"cmp"
	"context"

	"github.com/cockroachdb/apd/v3"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	Expression string `json:"expression" minLength:"1" description:"For example: round(1250 * 1.045^10, 2)"`
	Precision  int    `json:"precision,omitempty" minimum:"1" maximum:"100" description:"Significant digits of a result that must be rounded, such as 1/3. The default is 34."`
}

type output struct {
	Result string `json:"result" description:"A decimal number, as a string so that no digit is lost."`
	Exact  bool   `json:"exact" description:"False if the result was rounded, or used a value that was, such as pi or sqrt(2)."`
}

// guardDigits are carried beyond the precision by the steps that cannot be exact.
const guardDigits = 20

func calculate(_ context.Context, in input) (output, error) {
	precision := uint32(cmp.Or(in.Precision, 34))
	c := &calculation{context: apd.BaseContext.WithPrecision(precision + guardDigits)}
	value, err := parse(in.Expression, c)
	if err != nil {
		return output{}, tool.InvalidInput("%w", err)
	}
	if places, ends := value.FloatPrec(); ends && !c.rounded {
		return output{Result: value.FloatString(places), Exact: true}, nil
	}
	c.context.Precision = precision
	result := c.decimal(value)
	result.Reduce(result)
	if magnitude := int64(result.Exponent) + result.NumDigits(); magnitude < -20 || magnitude > int64(precision) {
		return output{Result: result.Text('e')}, nil
	}
	return output{Result: result.Text('f')}, nil
}

func init() { tool.Handle(calculate) }

func main() {}
