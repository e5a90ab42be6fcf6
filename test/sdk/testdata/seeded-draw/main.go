// This tool seeds its dice from the runtime's generator as it starts.
package main

import (
	"context"
	"math/rand/v2"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

var dice = rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))

func roll(context.Context, struct{}) (uint64, error) { return dice.Uint64(), nil }

func init() { tool.Handle(roll) }

func main() {}
