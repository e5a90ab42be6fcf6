// Fetch makes the request that it is given, with the standard library's own client.
package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
	"github.com/toolhost/toolhost/wasm-sdk/tool/egress"
)

type input struct {
	Method    string `json:"method,omitempty"`
	URL       string `json:"url"`
	Host      string `json:"host,omitempty"`
	Note      string `json:"note,omitempty"`
	Body      string `json:"body,omitempty"`
	TimeoutMS int    `json:"timeout_ms,omitempty"`
	// Again is how many more times to make it.
	Again int `json:"again,omitempty"`
	// Measure asks for the length of the body in its place.
	Measure bool `json:"measure,omitempty"`
}

func fetch(ctx context.Context, in input) (answer string, err error) {
	for i := 0; i <= in.Again && err == nil; i++ {
		answer, err = once(ctx, in)
	}
	switch {
	case errors.Is(err, egress.ErrDenied):
		return "", errors.New("[denied] " + err.Error())
	case errors.Is(err, context.DeadlineExceeded):
		return "", errors.New("[late] " + err.Error())
	}
	return answer, err
}

func once(ctx context.Context, in input) (string, error) {
	var body io.Reader
	if in.Body != "" {
		body = strings.NewReader(in.Body)
	}
	request, err := http.NewRequestWithContext(ctx, in.Method, in.URL, body)
	if err != nil {
		return "", err
	}
	client := http.DefaultClient
	if in.TimeoutMS > 0 {
		client = &http.Client{Timeout: time.Duration(in.TimeoutMS) * time.Millisecond}
	}
	if request.Host = in.Host; in.Note != "" {
		request.Header.Set("X-Note", in.Note)
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if in.Measure {
		text = strconv.AppendInt(nil, int64(len(text)), 10)
	}
	return response.Status + "|" + response.Header.Get("X-Note") + "|" + string(text), err
}

func init() { tool.Handle(fetch) }

func main() {}
