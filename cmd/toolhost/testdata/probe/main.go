// Probe logs, sleeps, fails and echoes as it is told.
package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	Log   string `json:"log,omitempty"`
	Sleep int    `json:"sleep_ms,omitempty"`
	Fail  string `json:"fail,omitempty"`
	Echo  string `json:"echo,omitempty"`
}

func probe(_ context.Context, in input) (string, error) {
	os.Stderr.WriteString(in.Log)
	time.Sleep(time.Duration(in.Sleep) * time.Millisecond)
	if in.Fail != "" {
		return "", errors.New(in.Fail)
	}
	return in.Echo, nil
}

func init() { tool.Handle(probe) }

func main() {}
