package worker

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
)

// maxErrorHeader bounds the summary of an error in a header. The body has all of it.
const maxErrorHeader = 256

// A reply is the answer being built. Its storage is reused from one request to the next.
type reply struct {
	msg     nats.Msg
	values  []string // backs the header's slices
	failure error    // a *tiers.Error, or nil
}

func (r *reply) reset(subject string) {
	if r.msg.Header == nil {
		r.msg.Header = nats.Header{}
	}
	clear(r.msg.Header)
	r.msg.Subject, r.values, r.failure = subject, r.values[:0], nil
}

func (r *reply) set(name, value string) {
	r.values = append(r.values, value)
	r.msg.Header[name] = r.values[len(r.values)-1:]
}

func (r *reply) describe(result host.Result) {
	r.msg.Data = result.Output
	r.set(wire.CallID, result.ID)
	if result.Tier != 0 {
		r.set(wire.Tier, result.Tier.String())
	}
	if result.Emulated {
		r.set(wire.Emulated, "true")
	}
	if result.Fuel != 0 {
		r.set(wire.Fuel, strconv.FormatUint(result.Fuel, 10))
	}
}

func (r *reply) fail(err *tiers.Error) {
	r.failure = err
	r.msg.Data, _ = marshal(wire.Failure{Error: err}) // strings and a bool always encode
	r.set(wire.Error, oneLine(shorten(err.Error(), maxErrorHeader)))
	r.set(wire.ErrorCode, strconv.Itoa(err.Code.Status()))
}

// send publishes the reply or, if the server would not take that, one that fits. Silence would read as a timeout.
func (r *reply) send(conn *nats.Conn) error {
	for {
		err := conn.PublishMsg(&r.msg)
		if !errors.Is(err, nats.ErrMaxPayload) {
			return err
		}
		failure, failed := errors.AsType[*tiers.Error](r.failure)
		switch {
		case !failed:
			r.fail(tiers.Errorf(tiers.TooLarge,
				"the reply is %d bytes with its headers, and the NATS server's max_payload is %s; ask for less, or raise max_payload",
				r.msg.Size()-len(r.msg.Subject), units.Size(conn.MaxPayload())))
		case len(failure.Message) > 2*len(ellipsis):
			shorter := *failure
			shorter.Message = shorten(failure.Message, min(len(failure.Message), int(conn.MaxPayload()))/2)
			r.fail(&shorter)
		default:
			return err
		}
	}
}

const ellipsis = "..."

// shorten cuts text to at most size bytes, between characters.
func shorten(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:max(0, size-len(ellipsis))], "") + ellipsis
}

// oneLine keeps a tool's text from ending its header and starting another.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// marshal leaves <, > and & as they are, where json.Marshal would make each six bytes.
func marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}
