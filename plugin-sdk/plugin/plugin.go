// Package plugin turns a Go program into a tool of the process tier: one that
// runs with no sandbox and stays up between calls, so that it can hold a connection.
//
//	func open(ctx context.Context, settings plugin.Settings) (plugin.Handler[Input, Output], error) {
//		db, err := sql.Open("postgres", settings["database"])
//		...
//		return func(ctx context.Context, in Input) (Output, error) { ... }, nil
//	}
//
//	func main() { plugin.Serve(open) }
//
// A process serves one call at a time, and the worker starts more when calls
// overlap. It is killed when it misses a deadline and when the worker ends, so
// it must have nothing to save. Its environment is empty, and so is its standard input.
//
// What it prints once [Serve] has been called is the log. It must print nothing to
// standard output before that. A panic ends the process, and the call as "crashed".
package plugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

// Settings are what the operator's policy gives the tool, under plugins.
type Settings map[string]string

// Require returns a setting, or an error that tells the operator to add it.
func (s Settings) Require(name string) (string, error) {
	if s[name] == "" {
		return "", fmt.Errorf("it needs the setting %q; add that under plugins in the operator's policy", name)
	}
	return s[name], nil
}

// A Handler serves one call. Its context ends at the call's deadline, or when the caller gives up.
// In and Out are read and written by the rules of [tool.Handle].
type Handler[In, Out any] = func(context.Context, In) (Out, error)

// InvalidInput formats an error that reaches the caller as "invalid_input". Any other is a "tool_error".
func InvalidInput(format string, args ...any) error { return tool.InvalidInput(format, args...) }

// Serve calls open once, and serves calls with the handler that it returns. If open
// fails, calls get "tier_unavailable" until a new process succeeds. Its context lasts
// as long as the process. Serve does not return.
func Serve[In, Out any](open func(context.Context, Settings) (Handler[In, Out], error)) {
	if !pluginrpc.Tool.Launched() {
		fmt.Fprintln(os.Stderr, "This program is a toolhost plugin. Call it with `toolhost run DIR --policy FILE`.")
		os.Exit(2)
	}
	s := &server{stderr: os.Stderr, ready: make(chan struct{}), open: func(ctx context.Context, settings Settings) (call, error) {
		handler, err := open(ctx, settings)
		if err == nil && handler == nil {
			err = errors.New("its open function returned no handler")
		}
		return tool.JSON(handler), err
	}}
	pluginrpc.Tool.Serve(pluginrpc.Methods{
		Streams: map[string]func(pluginrpc.Stream) error{pluginrpc.ToolOpen: s.serveOpen},
		Unary:   map[string]func(context.Context, []byte) ([]byte, error){pluginrpc.ToolCall: s.serveCall},
	})
	os.Exit(0)
}

type call = func(context.Context, []byte, io.Writer) error

type server struct {
	stderr *os.File
	open   func(context.Context, Settings) (call, error)
	ready  chan struct{} // closed once call is set
	call   call
}

func (s *server) serveOpen(stream pluginrpc.Stream) error {
	context.AfterFunc(stream.Context(), func() { os.Exit(0) })
	// go-plugin has put pipes of its own here, whose contents would arrive after the reply.
	os.Stdout, os.Stderr = s.stderr, s.stderr
	os.Clearenv()
	var settings Settings
	err := stream.ReceiveJSON(&settings)
	if err == nil {
		s.call, err = s.open(stream.Context(), settings)
	}
	close(s.ready)
	if err := stream.Send(s.reply([]byte{pluginrpc.Succeeded}, err)); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (s *server) serveCall(ctx context.Context, input []byte) ([]byte, error) {
	<-s.ready
	result := bytes.NewBuffer([]byte{pluginrpc.Succeeded})
	err := s.call(ctx, input, result)
	return s.reply(bytes.TrimSuffix(result.Bytes(), []byte("\n")), err), nil
}

func (s *server) reply(success []byte, err error) []byte {
	_, _ = s.stderr.WriteString(pluginrpc.EndOfLog)
	switch {
	case err == nil:
		return success
	case errors.Is(err, tool.ErrInvalidInput):
		return fmt.Appendf([]byte{pluginrpc.Refused}, "%.8192s", err.Error())
	default:
		return fmt.Appendf([]byte{pluginrpc.Failed}, "%.8192s", err.Error())
	}
}
