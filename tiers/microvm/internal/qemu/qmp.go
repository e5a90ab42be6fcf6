//go:build linux

package qemu

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
)

// maxControl bounds all that one QEMU says on its control socket.
const maxControl = 8 << 20

// A control is a connection in QMP, QEMU's control protocol.
type control struct {
	conn *net.UnixConn
	from *json.Decoder
}

type object = map[string]any

func newControl(conn *net.UnixConn) *control {
	return &control{conn: conn, from: json.NewDecoder(io.LimitReader(conn, maxControl))}
}

// run sends a command and decodes its answer into result, unless that is nil.
func (c *control) run(command string, arguments object, result any) error {
	return c.exchange(command, arguments, nil, result)
}

// migrate begins to move the devices' state to or from a file.
func (c *control) migrate(command string, state *os.File) error {
	if err := c.exchange("getfd", object{"fdname": "state"}, unix.UnixRights(int(state.Fd())), nil); err != nil {
		return err
	}
	return c.run(command, object{"uri": "fd:state"}, nil)
}

func (c *control) exchange(command string, arguments object, rights []byte, result any) error {
	request := object{"execute": command}
	if arguments != nil {
		request["arguments"] = arguments
	}
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	if _, _, err := c.conn.WriteMsgUnix(text, rights, nil); err != nil {
		return vmm.ErrEnded
	}
	for {
		var answer struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := c.from.Decode(&answer); {
		case err != nil:
			return vmm.ErrEnded
		case answer.Error != nil:
			return fmt.Errorf("QEMU refused %s: %.300s", command, answer.Error.Desc)
		case answer.Return == nil: // the greeting, or an event
		case result == nil:
			return nil
		default:
			return json.Unmarshal(answer.Return, result)
		}
	}
}
