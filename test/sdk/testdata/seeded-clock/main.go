// This tool seeds its dice from the clock as it starts.
package main

import (
	"context"
	"math/rand"
	"time"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

var dice = rand.New(rand.NewSource(seed()))

// seed waits, as the clock moves in milliseconds.
func seed() int64 {
	time.Sleep(2 * time.Millisecond)
	return time.Now().UnixNano()
}

func roll(context.Context, struct{}) (int64, error) { return dice.Int63(), nil }

func init() { tool.Handle(roll) }

func main() {}
