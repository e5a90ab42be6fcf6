// Module echoes its text, or fails in the way that it is told to.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	Do   string `json:"do"`
	Text string `json:"text,omitempty"`
}

var (
	calls int
	kept  [][]byte
)

func do(_ context.Context, in input) (string, error) {
	calls++
	switch in.Do {
	case "fail":
		return "", errors.New("as asked")
	case "panic":
		panic("as asked")
	case "spin":
		for {
			calls++
		}
	case "sleep":
		time.Sleep(time.Hour)
	case "hog":
		for {
			kept = append(kept, make([]byte, 8<<20))
		}
	case "grow":
		kept = append(kept, bytes.Repeat([]byte{1}, 8<<20))
	case "flood":
		return strings.Repeat("x", 1<<20+1), nil
	}
	return fmt.Sprint(calls, " ", in.Text), nil
}

func init() { tool.Handle(do) }
func main() {}
