//go:build !wasip1

package tool

import (
	"context"
	"io"
)

// JSON returns handler as a function that reads its input and writes its result by
// the rules of [Handle]. It is for a tool that runs natively, as a plugin does.
// Neither it nor the functions that it returns are safe for concurrent use.
func JSON[In, Out any](handler func(context.Context, In) (Out, error)) func(ctx context.Context, input []byte, result io.Writer) error {
	unused := newTyped(handler)
	return func(ctx context.Context, input []byte, result io.Writer) error {
		fresh := *unused
		return fresh.call(ctx, input, result)
	}
}
