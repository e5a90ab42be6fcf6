// This tool reads crypto/rand as it starts.
package main

import (
	"context"
	"crypto/rand"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

var drawn = rand.Text()

func roll(context.Context, struct{}) (string, error) { return drawn, nil }

func init() { tool.Handle(roll) }

func main() {}
