package sandbox

import (
	"bufio"
	"bytes"
	"io"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
)

// readLog reads the log's stream to its end. A broken stream shows on the others.
//
// A command's stderr comes as it is written. A module's log comes when it has ended,
// cut by its engine, so if it is watched its events go first, and then a zero byte.
func (s *session) readLog(call tiers.Call, log *outcome.Log) {
	if s.manifest.Run.Wasm == "" || call.Watch == nil {
		log.Watch = call.Watch
		_, _ = io.Copy(log, s.conn.Log)
		return
	}
	stream, live := bufio.NewReader(s.conn.Log), outcome.Log{Limit: call.LogLimit, Watch: call.Watch}
	for {
		// ReadSlice would wait to fill its buffer.
		if _, err := stream.Peek(1); err != nil {
			return
		}
		arrived, _ := stream.Peek(stream.Buffered())
		events, _, ended := bytes.Cut(arrived, []byte{0})
		_, _ = live.Write(events)
		if _, _ = stream.Discard(len(events)); ended {
			break
		}
	}
	_, _ = stream.Discard(1)
	_, _ = io.Copy(log, stream)
}
