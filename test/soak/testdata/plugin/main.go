// Plugin echoes its text, or fails in the way that it is told to.
package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/toolhost/toolhost/plugin-sdk/plugin"
)

type input struct {
	Do   string `json:"do"`
	Text string `json:"text"`
}

func do(_ context.Context, in input) (string, error) {
	switch in.Do {
	case "fail":
		return "", errors.New("as asked")
	case "die":
		self, _ := os.FindProcess(os.Getpid())
		_ = self.Kill()
		time.Sleep(time.Hour)
	case "exit":
		os.Exit(3)
	case "sleep":
		time.Sleep(time.Hour)
	}
	return in.Text, nil
}

func main() {
	plugin.Serve(func(context.Context, plugin.Settings) (plugin.Handler[input, string], error) { return do, nil })
}
