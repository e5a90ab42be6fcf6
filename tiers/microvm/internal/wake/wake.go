// Package wake is what the host and a guest's init say on the stream before the agent gets it.
//
// The host pings a guest that it has booted, and snapshots it on the answer.
// It wakes each clone with all that must differ between clones. Messages are
// of a fixed layout, since an emulator must translate every line that reads them.
package wake

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// Port is where a guest listens on vsock.
const Port = 1024

// StreamVariable is on the kernel's command line, and says where the stream is.
const StreamVariable = "TOOLHOST_STREAM"

// ModuleVariable is on the kernel's command line, and is the digest of a Wasm module and its compiled code.
// The guest then boots with those on its second disk, and reads them before it answers.
const ModuleVariable = "TOOLHOST_MODULE"

// The values of [StreamVariable].
const (
	Serial = "serial"
	Vsock  = "vsock"
	// Loopback is Vsock, reached from the serial port through a relay in the guest, for a host that has no vsock.
	Loopback = "loopback"
	// None makes a guest print [Booted] and stop.
	None = "none"
)

// What init prints on the console, which no tool can write to.
const (
	Booted      = "toolhost-guest: booted"
	OutOfMemory = "toolhost-guest: the agent ran out of memory"
)

// A Request is a ping, or else wakes a clone. Its sizes are those of a sandbox's Spec.
type Request struct {
	Ping bool

	Seed [32]byte
	Now  time.Time

	In, Tmp, Out      int64
	Memory, Processes int64
	Exec              bool
	// Mounts and Cache say that the folders' disk has /mnt and /toolhost, beside /tool.
	Mounts, Cache bool
}

const (
	// version needs no compatibility: a guest is built from the host's own source.
	version = 1
	// Size is the length of a request.
	Size = 1 + 4 + 32 + 6*8
	// maxAnswer bounds a guest's words.
	maxAnswer = 1024
)

func (r *Request) flags() [4]*bool { return [...]*bool{&r.Ping, &r.Exec, &r.Mounts, &r.Cache} }

func (r *Request) numbers(now *int64) [6]*int64 {
	return [...]*int64{now, &r.In, &r.Tmp, &r.Out, &r.Memory, &r.Processes}
}

// Encode returns [Size] bytes.
func (r Request) Encode() []byte {
	data := append(make([]byte, 0, Size), version)
	for _, flag := range r.flags() {
		if data = append(data, 0); *flag {
			data[len(data)-1] = 1
		}
	}
	data = append(data, r.Seed[:]...)
	now := r.Now.UnixNano()
	for _, number := range r.numbers(&now) {
		data = binary.LittleEndian.AppendUint64(data, uint64(*number))
	}
	return data
}

// Decode is the inverse of [Request.Encode].
func Decode(data []byte) (r Request, _ error) {
	if len(data) != Size || data[0] != version {
		return r, errors.New("the host's request is of another version")
	}
	for i, flag := range r.flags() {
		*flag = data[1+i] != 0
	}
	data = data[5+copy(r.Seed[:], data[5:]):]
	var now int64
	for i, number := range r.numbers(&now) {
		*number = int64(binary.LittleEndian.Uint64(data[8*i:]))
	}
	r.Now = time.Unix(0, now)
	return r, nil
}

// Ask sends a request, with fresh entropy and the time unless it is a ping, and waits for its answer.
func Ask(guest io.ReadWriter, r Request) error {
	if !r.Ping {
		_, _ = rand.Read(r.Seed[:]) // it never fails
		r.Now = time.Now()
	}
	if _, err := guest.Write(r.Encode()); err != nil {
		return err
	}
	answer, err := ReadLine(guest)
	if err == nil && answer != "" {
		err = fmt.Errorf("its init says %q", answer)
	}
	return err
}

// Answer tells the host how its request went.
func Answer(host io.Writer, failure error) error {
	line := "\n"
	if failure != nil {
		line = fmt.Sprintf("%.200s\n", failure)
	}
	_, err := io.WriteString(host, line)
	return err
}

// ReadLine reads a short line, and not a byte beyond it.
func ReadLine(from io.Reader) (string, error) {
	var line []byte
	for b := make([]byte, 1); len(line) < maxAnswer; line = append(line, b[0]) {
		if _, err := io.ReadFull(from, b); err != nil {
			return "", err
		}
		if b[0] == '\n' {
			return string(line), nil
		}
	}
	return "", errors.New("its answer has no end")
}
