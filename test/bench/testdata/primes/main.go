// Primes counts the primes below a limit.
package main

import (
	"context"

	"github.com/toolhost/toolhost/test/bench/internal/primes"
	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	Limit uint32 `json:"limit"`
}

func count(_ context.Context, in input) (int, error) { return primes.Count(in.Limit), nil }

func init() { tool.Handle(count) }

func main() {}
