// This tool registers from main, by way of a function, which the build cannot tell.
package main

import (
	"context"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

func setUp() { tool.Handle(roll) }

func roll(context.Context, struct{}) (int, error) { return 4, nil }

func main() { setUp() }
