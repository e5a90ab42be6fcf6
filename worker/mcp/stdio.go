package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// lastReplies is how long requests get once the input has ended, so that a script can pipe some in.
	lastReplies = 3 * time.Second
	// idWindow is how much of each end of an unreadable message is searched for its id.
	idWindow = 1024
	maxBatch = 1024
)

// ServeStdio answers one client, a message to a line, until its input ends, its output fails or ctx ends.
// It may leave a goroutine reading in.
func (s *Server) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	c := &lineConn{
		server: s, out: out, incoming: make(chan jsonrpc.Message), closed: make(chan struct{}),
		pending: map[jsonrpc.ID]*pendingReply{}, answered: make(chan struct{}, 1),
	}
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	session, err := s.viewFor("").sdk.Connect(ctx, c, nil)
	if err != nil {
		return err
	}
	go c.readAll(bufio.NewReaderSize(in, 64<<10))
	if err := session.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// A lineConn stands in for the SDK's stdio transport, which ends the session at
// one malformed or oversize message, and drops the last replies when its input ends.
type lineConn struct {
	server   *Server
	incoming chan jsonrpc.Message
	closed   chan struct{}
	closing  sync.Once

	writing sync.Mutex
	out     io.Writer

	mu       sync.Mutex // never held with writing
	pending  map[jsonrpc.ID]*pendingReply
	answered chan struct{} // gets a value after pending shrinks
}

type pendingReply struct {
	batch *batch // nil for a request that came alone
	// endless is for a subscription, and dropped for a request that the client has cancelled.
	endless, dropped bool
}

// A batch gathers the replies to an array of requests, which revision 2025-03-26 allows.
type batch struct {
	left    int
	replies [][]byte
}

func (c *lineConn) Connect(context.Context) (sdk.Connection, error) { return c, nil }
func (c *lineConn) SessionID() string                               { return "" }

func (c *lineConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return nil
}

func (c *lineConn) Read(context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-c.incoming:
		return message, nil
	case <-c.closed:
		return nil, io.EOF
	}
}

func (c *lineConn) readAll(in *bufio.Reader) {
	defer c.Close()
	for err := error(nil); err == nil; {
		var line []byte
		var whole bool
		line, whole, err = readLine(in, c.server.config.MaxMessage)
		switch line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); {
		case !whole:
			c.writeLine(refusal(line, jsonrpc.CodeInvalidRequest, c.server.tooLarge()))
		case len(line) > 0:
			c.receive(line)
		}
	}
	c.awaitReplies()
}

// readLine returns only the two ends of a line that is longer than limit.
func readLine(in *bufio.Reader, limit int) (line []byte, whole bool, err error) {
	whole = true
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = in.ReadSlice('\n')
		line = append(line, part...)
		if whole = whole && len(line) <= limit+len("\r\n"); !whole && len(line) > 2*idWindow {
			line = slices.Concat(line[:idWindow], line[len(line)-idWindow:])
		}
	}
	return line, whole, err
}

func (c *lineConn) receive(line []byte) {
	parts := []json.RawMessage{line}
	var b *batch
	if line[0] == '[' {
		if parts = nil; json.Unmarshal(line, &parts) != nil || len(parts) == 0 || len(parts) > maxBatch {
			c.writeLine(refusal(nil, jsonrpc.CodeInvalidRequest, fmt.Sprintf("a batch must be an array of 1 to %d messages", maxBatch)))
			return
		}
		b = &batch{left: 1} // so that it is not answered before all of it is read
		defer c.settle(b, nil)
	}
	for _, part := range parts {
		message, err := jsonrpc.DecodeMessage(part)
		if b != nil {
			c.mu.Lock()
			b.left++
			c.mu.Unlock()
		}
		request, _ := message.(*jsonrpc.Request)
		switch {
		case err != nil && !json.Valid(part):
			c.settle(b, refusal(part[:min(len(part), idWindow)], jsonrpc.CodeParseError, "the line is not JSON, or nests too deeply; send one JSON-RPC message to a line"))
			continue
		case err != nil:
			c.settle(b, refusal(part, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message cannot be read: %.200s", err)))
			continue
		case request == nil || !request.IsCall():
			c.settle(b, nil)
		case !c.expect(request, b):
			c.settle(b, refusal(nil, jsonrpc.CodeInvalidRequest, "a request in progress has the same id; give each its own"))
			continue
		}
		select {
		case c.incoming <- message:
		case <-c.closed:
			return
		}
	}
}

func (c *lineConn) expect(request *jsonrpc.Request, b *batch) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending[request.ID] != nil {
		return false
	}
	c.pending[request.ID] = &pendingReply{batch: b, endless: request.Method == "subscriptions/listen"}
	return true
}

// DropResponse is how the SDK says that the client has cancelled a request, which must then get no reply.
func (c *lineConn) DropResponse(id jsonrpc.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.pending[id]; p != nil {
		p.dropped = true
	}
}

func (c *lineConn) Write(_ context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	var b *batch
	if response, ok := message.(*jsonrpc.Response); ok {
		c.mu.Lock()
		if p := c.pending[response.ID]; p != nil {
			if b = p.batch; p.dropped {
				line = nil
			}
		}
		delete(c.pending, response.ID)
		c.mu.Unlock()
	}
	c.settle(b, line)
	select {
	case c.answered <- struct{}{}:
	default:
	}
	return nil
}

// settle sends a line, if there is one, alone or as part of a batch.
func (c *lineConn) settle(b *batch, line []byte) {
	if b != nil {
		c.mu.Lock()
		if line != nil {
			b.replies = append(b.replies, line)
		}
		if b.left, line = b.left-1, nil; b.left == 0 && len(b.replies) > 0 {
			line = slices.Concat([]byte("["), bytes.Join(b.replies, []byte(",")), []byte("]"))
		}
		c.mu.Unlock()
	}
	if line != nil {
		c.writeLine(line)
	}
}

// writeLine ends the session if the client has gone.
func (c *lineConn) writeLine(line []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if _, err := c.out.Write(append(line, '\n')); err != nil {
		_ = c.Close()
	}
}

// awaitReplies does not count the time that tools take to load.
func (c *lineConn) awaitReplies() {
	ready, timeout := c.server.config.Ready, (<-chan time.Time)(nil)
	for c.owesReply() {
		select {
		case <-ready:
			ready, timeout = nil, time.After(lastReplies)
		case <-c.answered:
		case <-timeout:
			return
		case <-c.closed:
			return
		}
	}
}

func (c *lineConn) owesReply() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.pending {
		if !p.endless && !p.dropped {
			return true
		}
	}
	return false
}

// Some clients write a request's id before its params, and some after.
var (
	idFirst = regexp.MustCompile(`^\{[^{]*?"id"\s*:\s*(-?(?:0|[1-9]\d*)|"[\w.:/-]*")\s*[,}]`)
	idLast  = regexp.MustCompile(`"id"\s*:\s*(-?(?:0|[1-9]\d*)|"[\w.:/-]*")\s*(?:,[^{}]*)?\}$`)
)

// refusal answers a message that cannot be read. Without its id, a client would wait for its own timeout.
func refusal(message []byte, code int64, text string) []byte {
	id := json.RawMessage("null")
	if found := idFirst.FindSubmatch(message[:min(len(message), idWindow)]); found != nil {
		id = found[1]
	} else if found := idLast.FindSubmatch(message[max(0, len(message)-idWindow):]); found != nil && code != jsonrpc.CodeParseError {
		id = found[1]
	}
	line, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "error": &jsonrpc.Error{Code: code, Message: text}}) // all of it encodes
	return line
}
