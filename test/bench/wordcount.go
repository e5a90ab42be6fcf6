package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/build"
	"github.com/toolhost/toolhost/manifests"
)

const wordcountDir = "examples/wordcount"

// The job of every contender: 100 bytes of text, and the answer that each must give.
var wordcountInput = []byte(`{"text":"` + strings.Repeat("to be or not to be, ", 5) + `"}`)

const wordcountOutput = `{"words":30,"lines":1,"characters":100,"bytes":100}`

func checkWordcount(output []byte, err error) error {
	if err == nil && string(output) != wordcountOutput {
		return fmt.Errorf("wrong answer %s", output)
	}
	return err
}

func buildWordcount(ctx context.Context) (*manifests.Tool, error) {
	return buildTool(ctx, wordcountDir)
}

func buildTool(ctx context.Context, dir string) (*manifests.Tool, error) {
	m, err := manifests.Read(dir)
	if err != nil {
		return nil, err
	}
	if _, err := build.Ensure(ctx, m); err != nil {
		return nil, err
	}
	tool, err := manifests.ReadTool(dir)
	if err == nil && (tool.InputSchema == nil || tool.OutputSchema == nil) {
		return nil, errors.New(m.Name + " has no schemas, so their checks would not be measured")
	}
	return tool, err
}

// wordcountHost serves the example as it ships, with every default.
func wordcountHost(ctx context.Context, engine string) (h *host.Host, closeAll func(), err error) {
	return toolHost(ctx, wordcountDir, engine)
}

// toolHost has everything on: review, the audit trail and metrics.
func toolHost(ctx context.Context, dir, engine string) (h *host.Host, closeAll func(), err error) {
	conn, stopServer, err := connectToOwnServer()
	if err != nil {
		return nil, nil, err
	}
	p, err := openProduction(ctx, dir, engine, conn)
	closeAll = func() { p.close(); stopServer() }
	if err != nil {
		closeAll()
		return nil, nil, err
	}
	return p.Host, closeAll, nil
}

func hostCall(ctx context.Context, h *host.Host) func() error {
	return func() error {
		result, err := h.Call(ctx, host.Request{Tool: "wordcount", Input: wordcountInput})
		return checkWordcount(result.Output, err)
	}
}
