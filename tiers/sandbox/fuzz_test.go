package sandbox

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"net"
	"testing"
	"time"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// FuzzAgentReply has the agent send anything as its last message and its streams, and then any frames.
func FuzzAgentReply(f *testing.F) {
	f.Add(`{"OutputSize":2}`, "", "{}", "log", "")
	f.Add(`{"OutputSize":1,"Files":[{"Name":"a/b","Size":2},{"Name":"c","Size":1}]}`, "xyz", "1", "", "")
	f.Add(`{"Error":{"code":"busy","message":"m","retryable":true},"Fuel":7}`, "", "", "", "")
	f.Add(`{"Status":1,"Signal":9}`, "", "", "no space left on device", "\x02\x00\x00\x00\x02\x00\x00\x00")
	f.Fuzz(func(t *testing.T, exit, files, output, log, frames string) {
		result, err := callImpostor(t, func(raw net.Conn, c *wire.Conn) {
			_, _ = c.Data.Write([]byte(output))
			_, _ = c.Log.Write([]byte(log))
			_, _ = c.Control.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(exit))), exit+files...))
			_, _ = raw.Write([]byte(frames))
			_, _, _ = c.Data.CloseWrite(), c.Log.CloseWrite(), c.Control.CloseWrite()
		}, 200*time.Millisecond, true)
		if err != nil {
			failure, _ := errors.AsType[*tiers.Error](err)
			if failure == nil || failure.Code == tiers.Internal || failure.Code == tiers.Busy || len(result.Output) > 0 || len(result.Files) > 0 {
				t.Fatalf("got %v, with %d bytes of output and %d files", err, len(result.Output), len(result.Files))
			}
			return
		}
		names, size := map[string]bool{}, 0
		for _, file := range result.Files {
			if !fs.ValidPath(file.Name) || file.Name == "." || names[file.Name] {
				t.Fatalf("a file is named %q", file.Name)
			}
			names[file.Name], size = true, size+len(file.Data)
		}
		if size > len(files)+len(frames) {
			t.Fatalf("%d bytes of files, of %d sent", size, len(files)+len(frames))
		}
	})
}
