package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// asEchoServer makes this program an MCP server on its stdio, and nothing else.
const asEchoServer = "TOOLHOST_BENCH_MCP_ECHO"

func init() {
	if os.Getenv(asEchoServer) != "" {
		_ = echoServer().Run(context.Background(), &sdk.StdioTransport{}) // the client sees any fault
		os.Exit(0)
	}
}

// echoServer has the least that a tool can be in the SDK: a Go function in the server's process, with no schema checked.
func echoServer() *sdk.Server {
	s := sdk.NewServer(&sdk.Implementation{Name: "echo", Version: "1"}, nil)
	s.AddTool(&sdk.Tool{Name: "echo", InputSchema: json.RawMessage(`{"type":"object"}`)},
		func(_ context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: string(req.Params.Arguments)}}}, nil
		})
	return s
}

// benchMCP calls the real toolhost command, and the SDK's echo, with the SDK's client.
func benchMCP(ctx context.Context, b *bench) error {
	dir, err := os.MkdirTemp("", "toolhost-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	toolhost := filepath.Join(dir, "toolhost.exe")
	if out, err := exec.CommandContext(ctx, "go", "build", "-o", toolhost, "./cmd/toolhost").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	echo := exec.Command(self)
	echo.Env = append(os.Environ(), asEchoServer+"=1")
	near, far := sdk.NewInMemoryTransports()
	if _, err := echoServer().Connect(ctx, far, nil); err != nil {
		return err
	}

	var contenders []contender
	for _, c := range []struct {
		name, tool, want string
		transport        sdk.Transport
	}{
		{"the SDK's echo tool, with no transport", "echo", string(wordcountInput), near},
		{"the SDK's echo tool over stdio", "echo", string(wordcountInput), &sdk.CommandTransport{Command: echo}},
		{"wordcount over stdio", "wordcount", wordcountOutput, &sdk.CommandTransport{Command: exec.Command(toolhost, "mcp", wordcountDir, "--dev")}},
	} {
		session, err := sdk.NewClient(&sdk.Implementation{Name: "bench", Version: "1"}, nil).Connect(ctx, c.transport, nil)
		if err != nil {
			return err
		}
		defer session.Close()
		contenders = append(contenders, contender{name: c.name, call: func() error {
			result, err := session.CallTool(ctx, &sdk.CallToolParams{Name: c.tool, Arguments: json.RawMessage(wordcountInput)})
			if err != nil {
				return err
			}
			if text := result.Content[0].(*sdk.TextContent).Text; text != c.want {
				return errors.New("wrong answer " + text)
			}
			return nil
		}})
	}
	m, err := b.compare(contenders...)
	if err != nil {
		return err
	}
	b.atMost("median call over stdio, over the echo tool's", ratio(m[2].median, m[1].median), 2)
	fmt.Printf("  over the echo tool's with no transport: %.2f, where the echo tool over stdio is %.2f\n",
		ratio(m[2].median, m[0].median), ratio(m[1].median, m[0].median))
	return nil
}
