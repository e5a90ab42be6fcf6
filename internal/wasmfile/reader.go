package wasmfile

import (
	"encoding/binary"
	"fmt"
	"math"
	"unicode/utf8"
)

// A reader decodes the binary format. Its first error sticks and empties it,
// so a loop over an untrusted count ends with the data.
type reader struct {
	data []byte
	err  error
}

func (r *reader) failf(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
	r.data = nil
}

func (r *reader) take(n uint32) []byte {
	if uint64(n) > uint64(len(r.data)) {
		r.failf("it ends too early")
		return nil
	}
	p := r.data[:n:n]
	r.data = r.data[n:]
	return p
}

func (r *reader) byte() byte {
	if p := r.take(1); p != nil {
		return p[0]
	}
	return 0
}

func (r *reader) u32() uint32 {
	v, n := binary.Uvarint(r.data)
	if n <= 0 || n > binary.MaxVarintLen32 || v > math.MaxUint32 {
		r.failf("a number is cut short or too large")
		return 0
	}
	r.data = r.data[n:]
	return uint32(v)
}

// skipNumber passes a LEB128 number, signed or not.
func (r *reader) skipNumber() {
	for r.byte()&0x80 != 0 { //nolint:revive // the condition does the work
	}
}

func (r *reader) bytes() []byte { return r.take(r.u32()) }

func (r *reader) name() string {
	p := r.bytes()
	if !utf8.Valid(p) {
		r.failf("a name is not UTF-8")
	}
	return string(p)
}

// each reads a vector's length and calls item that many times.
func (r *reader) each(item func()) {
	n := r.u32()
	if n > maxEntries {
		r.failf("a list has %d entries, and the ceiling is %d", n, maxEntries)
	}
	for ; n > 0 && r.err == nil; n-- {
		item()
	}
}

// AppendU32 appends an unsigned LEB128 number.
func AppendU32(p []byte, v uint32) []byte { return binary.AppendUvarint(p, uint64(v)) }

// appendBytes appends data behind its length, as names and sections are stored.
func appendBytes(p, data []byte) []byte { return append(AppendU32(p, uint32(len(data))), data...) }
