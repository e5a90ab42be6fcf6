// Probe does what its input says, to show how the SDK behaves.
package main

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math"
	oldrand "math/rand"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	Do     string `json:"do"`
	Value  any    `json:"value,omitempty"`
	Number int    `json:"number,omitempty" minimum:"0"`
}

type output struct {
	Value any               `json:"value"`
	List  []int             `json:"list"`
	Table map[string]string `json:"table"`
}

var (
	calls   int
	garbage []byte
	letters = map[rune]bool{'a': true, 'b': true, 'c': true, 'd': true, 'e': true, 'f': true, 'g': true}
)

func probe(_ context.Context, in input) (out output, err error) {
	calls++
	switch in.Do {
	case "count":
		out.Value = calls
	case "echo":
		out.Value = in.Value
	case "number":
		out.Value = in.Number
	case "log":
		fmt.Println("stdout")
		log.SetFlags(0)
		log.Print("log")
		slog.Info("slog", "n", 1)
	case "fail":
		log.Print("before failing")
		err = errors.New("it broke")
	case "refuse":
		err = fmt.Errorf("step 2: %w", tool.InvalidInput("ask %s", "nicely"))
	case "nan":
		out.Value = math.NaN()
	case "panic":
		out.List[in.Number] = 1
	case "panic elsewhere":
		go panic("in a goroutine")
		time.Sleep(time.Second)
	case "goroutines":
		answer := make(chan int)
		time.AfterFunc(time.Millisecond, func() { answer <- 42 })
		out.Value = <-answer
	case "churn":
		out.Value = churn(in.Number)
	case "roll":
		out.Table = roll()
	}
	return out, err
}

// churn keeps that many MiB while it makes much more garbage.
func churn(live int) int {
	var kept [][]byte
	for range live * 64 {
		kept = append(kept, make([]byte, 16<<10))
	}
	for range 8000 {
		garbage = make([]byte, 16<<10)
	}
	runtime.KeepAlive(kept)
	return len(kept) / 64
}

func roll() map[string]string {
	drawn := map[string]string{"v2": fmt.Sprint(rand.Uint64()), "v1": fmt.Sprint(oldrand.Int63()), "crypto": cryptorand.Text()}
	for range 1000 {
		drawn["v2 later"] = fmt.Sprint(rand.Uint64())
	}
	for letter := range letters {
		drawn["map"] += string(letter)
	}
	ready := make(chan int)
	close(ready)
	for range 64 {
		select {
		case <-ready:
			drawn["select"] += "0"
		case <-ready:
			drawn["select"] += "1"
		}
	}
	return drawn
}

func init() { tool.Handle(probe) }

func main() {}
