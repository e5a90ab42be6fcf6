// Package imports is the reviewed import file: everything that a Wasm guest
// can reach, with the reason for it and its implementation. Engines link this
// table and nothing else. A change here fails the tests until surface.txt is
// written again with `go generate ./imports`.
//
// An implementation touches only the [guest.State] of its own call, the clock
// and the system's random source. Its work is bounded by the guest's memory,
// and none starts once the call has expired.
package imports

//go:generate go test -run TestSurfaceIsRecorded -update

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/guest"
)

const (
	wasi     = "wasi_snapshot_preview1"
	toolhost = "toolhost_v1" // only ever grows
)

// A Kind says how an import is answered.
type Kind string

// The kinds of answer.
const (
	Served      Kind = "served"       // does real work, for this call alone
	Fixed       Kind = "fixed answer" // says the same to every guest
	Refused     Kind = "refused"      // links, and always returns an error
	SandboxOnly Kind = "sandbox only" // real only inside a sandbox, under its grant; an error elsewhere
)

// The grants that an import can need.
const (
	none       = ""
	filesystem = "filesystem"
	egress     = "egress"
)

// A Func is one function that a guest can import.
type Func struct {
	Module, Name string
	types        string // parameters, ":", result; i is i32 and I is i64
	Kind         Kind
	Grant        string // what the manifest must grant, or ""
	Reason       string
	run          handler
}

type handler func(c call, a []uint64) uint32

var table = []Func{
	{toolhost, "input_read", "ii:i", Served, none, "reads the call's input", inputRead},
	{toolhost, "output_write", "ii:", Served, none, "appends to the result, up to limits.output", outputWrite},
	{toolhost, "fail", "iii:", Served, none, "ends the call with tool_error or invalid_input", fail},
	{toolhost, "http_request", "iiiii:i", Served, egress, "asks the broker for one HTTP request, which it checks against the grants; the only way to a network", httpRequest},

	{wasi, "fd_read", "iiii:i", Served, none, "stdin is the input; files only as path_open allows", stdio(fdRead)},
	{wasi, "fd_write", "iiii:i", Served, none, "stdout is the result, stderr the log, both bounded; files only as path_open allows", stdio(fdWrite)},
	{wasi, "clock_time_get", "iIi:i", Served, none, "the time, cut to 1 ms to blunt timing attacks; frozen if deterministic", clockTimeGet},
	{wasi, "poll_oneoff", "iiii:i", Served, none, "sleeps, never past the deadline; descriptors are always ready", pollOneoff},
	{wasi, "random_get", "ii:i", Served, none, "secure random bytes; seeded by the input if deterministic", randomGet},
	{wasi, "proc_exit", "i:", Served, none, "ends the call; a status other than 0 is a tool_error", procExit},

	{wasi, "args_sizes_get", "ii:i", Fixed, none, `one argument, "tool"`, sizes(1, len(programName))},
	{wasi, "args_get", "ii:i", Fixed, none, `one argument, "tool"`, argsGet},
	{wasi, "environ_sizes_get", "ii:i", Fixed, none, "the environment is empty", sizes(0, 0)},
	{wasi, "environ_get", "ii:i", Fixed, none, "the environment is empty", answer(success)},
	{wasi, "clock_res_get", "ii:i", Fixed, none, "every clock ticks each millisecond", clockResGet},
	{wasi, "sched_yield", ":i", Fixed, none, "a guest has one thread, so nothing happens", answer(success)},

	{wasi, "fd_close", "i:i", SandboxOnly, filesystem, "closes a file; does nothing to stdio", stdio(answer(success))},
	{wasi, "fd_fdstat_get", "ii:i", SandboxOnly, filesystem, "describes a descriptor; stdio is a stream and no terminal", stdio(blank(24))},
	{wasi, "fd_fdstat_set_flags", "ii:i", SandboxOnly, filesystem, "sets append or non-blocking; does nothing to stdio", stdio(answer(success))},
	{wasi, "fd_filestat_get", "ii:i", SandboxOnly, filesystem, "a file's size and times; all zero for stdio", stdio(blank(64))},
	{wasi, "fd_seek", "iIii:i", SandboxOnly, filesystem, "moves within a file", stdio(answer(errIsPipe))},
	{wasi, "fd_tell", "ii:i", SandboxOnly, filesystem, "the position in a file", stdio(answer(errIsPipe))},
	{wasi, "fd_pread", "iiiIi:i", SandboxOnly, filesystem, "reads a file at an offset", stdio(answer(errIsPipe))},
	{wasi, "fd_pwrite", "iiiIi:i", SandboxOnly, filesystem, "writes a file at an offset", stdio(answer(errIsPipe))},
	{wasi, "fd_advise", "iIIi:i", SandboxOnly, filesystem, "hints how a file will be read", files},
	{wasi, "fd_allocate", "iII:i", SandboxOnly, filesystem, "reserves space, within limits.scratch", files},
	{wasi, "fd_datasync", "i:i", SandboxOnly, filesystem, "flushes a file's data", files},
	{wasi, "fd_sync", "i:i", SandboxOnly, filesystem, "flushes a file", files},
	{wasi, "fd_filestat_set_size", "iI:i", SandboxOnly, filesystem, "truncates a file", files},
	{wasi, "fd_filestat_set_times", "iIIi:i", SandboxOnly, filesystem, "sets a file's times", files},
	{wasi, "fd_prestat_get", "ii:i", SandboxOnly, filesystem, "finds the granted folders; elsewhere there are none", files},
	{wasi, "fd_prestat_dir_name", "iii:i", SandboxOnly, filesystem, "names a granted folder", files},
	{wasi, "fd_readdir", "iiiIi:i", SandboxOnly, filesystem, "lists a folder", files},
	{wasi, "fd_renumber", "ii:i", SandboxOnly, filesystem, "moves a file's descriptor", files},
	{wasi, "path_open", "iiiiiIIii:i", SandboxOnly, filesystem, "opens a file; the only source of new descriptors", files},
	{wasi, "path_create_directory", "iii:i", SandboxOnly, filesystem, "makes a folder", files},
	{wasi, "path_remove_directory", "iii:i", SandboxOnly, filesystem, "removes a folder", files},
	{wasi, "path_filestat_get", "iiiii:i", SandboxOnly, filesystem, "a path's size and times", files},
	{wasi, "path_filestat_set_times", "iiiiIIi:i", SandboxOnly, filesystem, "sets a path's times", files},
	{wasi, "path_link", "iiiiiii:i", SandboxOnly, filesystem, "makes a hard link", files},
	{wasi, "path_symlink", "iiiii:i", SandboxOnly, filesystem, "makes a symbolic link, which leads nowhere outside the sandbox", files},
	{wasi, "path_readlink", "iiiiii:i", SandboxOnly, filesystem, "reads a symbolic link", files},
	{wasi, "path_rename", "iiiiii:i", SandboxOnly, filesystem, "renames a file", files},
	{wasi, "path_unlink_file", "iii:i", SandboxOnly, filesystem, "removes a file", files},

	{wasi, "fd_fdstat_set_rights", "iII:i", Refused, none, "rights come from the manifest alone", answer(errNotSupported)},
	{wasi, "proc_raise", "i:i", Refused, none, "there are no signals", answer(errNotSupported)},
	{wasi, "sock_accept", "iii:i", Refused, none, "there is no network", answer(errNotSupported)},
	{wasi, "sock_recv", "iiiiii:i", Refused, none, "there is no network", answer(errNotSupported)},
	{wasi, "sock_send", "iiiii:i", Refused, none, "there is no network", answer(errNotSupported)},
	{wasi, "sock_shutdown", "ii:i", Refused, none, "there is no network", answer(errNotSupported)},
}

// Table returns every function that a guest can import.
func Table() []Func { return slices.Clone(table) }

// Check returns the table's entry for an import, or an error that names the
// import. The signature is written as [Func.Signature] writes it.
func Check(module, name, signature string) (Func, error) {
	i := slices.IndexFunc(table, func(f Func) bool { return f.Module == module && f.Name == name })
	if i < 0 {
		return Func{}, fmt.Errorf("the module imports %.100q, which no guest may have; `toolhost imports` lists what it may", module+"."+name)
	}
	if want := table[i].Signature(); signature != want {
		return Func{}, fmt.Errorf("the module imports %s.%s as %.100s, but it is %s", module, name, signature, want)
	}
	return table[i], nil
}

// Signature returns the function's type, such as "(i32, i64) -> i32" or "(i32)".
func (f Func) Signature() string {
	params, result, _ := strings.Cut(f.types, ":")
	list := strings.TrimSuffix(strings.NewReplacer("i", "i32, ", "I", "i64, ").Replace(params), ", ")
	if result == "" {
		return "(" + list + ")"
	}
	return "(" + list + ") -> i32"
}

// Call runs the function for an engine. After an error the engine must end the guest.
func (f *Func) Call(state *guest.State, args []uint64) (result uint32, err error) {
	if state.Timer.Expired() {
		return 0, guest.ErrExpired
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case ending:
			err = cause.error
		default: // a panic must not unwind through an engine's frames
			err = fmt.Errorf("import %s: %v", f.Name, cause)
		}
	}()
	return f.run(call{state, f.Name}, args), nil
}

// WASI's error numbers.
const (
	success         = 0
	errBadFile      = 8
	errInvalid      = 28
	errNotSupported = 58
	errIsPipe       = 70
)

const (
	programName = "tool\x00"
	maxVector   = 1024    // buffers in a read or write, subscriptions in a poll
	maxMessage  = 8 << 10 // bytes of a tool's own error
	tick        = time.Millisecond
)

var (
	le        = binary.LittleEndian
	started   = time.Now()
	frozenDay = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
)

type call struct {
	*guest.State
	name string
}

// An ending is the panic that ends a call. [Func.Call] recovers it.
type ending struct{ error }

// bytes is the only way into the guest's memory. Addresses and sizes are 32 bits wide.
func (c call) bytes(address, size uint64) []byte {
	start, end := uint64(uint32(address)), uint64(uint32(address))+uint64(uint32(size))
	if end > uint64(len(c.Memory)) {
		panic(ending{guest.ErrBadPointer})
	}
	return c.Memory[start:end:end]
}

func (c call) put32(address uint64, v uint32) { le.PutUint32(c.bytes(address, 4), v) }
func (c call) put64(address uint64, v uint64) { le.PutUint64(c.bytes(address, 8), v) }

func (c call) read(p []byte) {
	c.Input = c.Input[copy(p, c.Input):]
}

func (c call) write(p []byte) {
	if int64(len(c.Output))+int64(len(p)) > c.OutputLimit {
		panic(ending{guest.ErrOutputLimit})
	}
	c.Output = append(c.Output, p...)
}

func inputRead(c call, a []uint64) uint32 {
	before := len(c.Input)
	c.read(c.bytes(a[0], a[1]))
	return uint32(before - len(c.Input))
}

func outputWrite(c call, a []uint64) uint32 {
	c.write(c.bytes(a[0], a[1]))
	return 0
}

func fail(c call, a []uint64) uint32 {
	message := c.bytes(a[1], a[2])
	message = message[:min(len(message), maxMessage)]
	panic(ending{guest.Failure{InvalidInput: uint32(a[0]) == 1, Message: strings.ToValidUTF8(string(message), "\uFFFD")}})
}

// httpRequest sends a request, unless its length is 0, and copies what fits of
// the unread response. It returns how much was unread, which may be more.
func httpRequest(c call, a []uint64) uint32 {
	request, timeout, buffer := c.bytes(a[0], a[1]), time.Duration(uint32(a[2]))*time.Millisecond, c.bytes(a[3], a[4])
	if len(request) > 0 {
		if c.Response = c.HTTP(request, timeout); c.Timer.Expired() {
			panic(ending{guest.ErrExpired})
		}
	}
	unread := len(c.Response)
	c.Response = c.Response[copy(buffer, c.Response):]
	return uint32(unread)
}

func procExit(_ call, a []uint64) uint32 { panic(ending{guest.Exit(a[0])}) }

// files is the only way to a filesystem. Files is nil outside a sandbox.
func files(c call, a []uint64) uint32 {
	if c.Files == nil || uint32(a[0]) <= 2 && c.name != "path_symlink" { // only there is a[0] no descriptor
		return errBadFile
	}
	return c.Files(c.name, a)
}

// stdio serves descriptors 0 to 2 with h, and leaves the others to files.
func stdio(h handler) handler {
	return func(c call, a []uint64) uint32 {
		if uint32(a[0]) > 2 {
			return files(c, a)
		}
		return h(c, a)
	}
}

func fdRead(c call, a []uint64) uint32 {
	if uint32(a[0]) != 0 {
		return errBadFile
	}
	before := len(c.Input)
	_, errno := c.eachBuffer(a[1], a[2], c.read)
	c.put32(a[3], uint32(before-len(c.Input)))
	return errno
}

func fdWrite(c call, a []uint64) uint32 {
	write := c.write
	switch fd := uint32(a[0]); {
	case fd == 0:
		return errBadFile
	case fd == 2 || c.StdoutIsLog:
		write = func(p []byte) { _, _ = c.Log.Write(p) }
	}
	size, errno := c.eachBuffer(a[1], a[2], write)
	c.put32(a[3], size)
	return errno
}

func (c call) eachBuffer(address, count uint64, use func([]byte)) (size, errno uint32) {
	if uint32(count) > maxVector {
		return 0, errInvalid
	}
	for vector := range slices.Chunk(c.bytes(address, 8*count), 8) {
		p := c.bytes(uint64(le.Uint32(vector)), uint64(le.Uint32(vector[4:])))
		use(p)
		size += uint32(len(p))
	}
	return size, success
}

// now reads clock 0, the wall clock, or any other, which only moves forward.
// That one starts at a second, because Go's runtime refuses a clock at zero.
func (c call) now(clock uint32) uint64 {
	var t time.Duration
	switch {
	case c.Deterministic && clock == 0:
		t = time.Duration(frozenDay.UnixNano()) + c.Slept
	case c.Deterministic:
		t = time.Second + c.Slept
	case clock == 0:
		c.WallClockReads++
		t = time.Duration(time.Now().UnixNano())
	default:
		t = time.Second + time.Since(started)
	}
	return uint64(t.Truncate(tick))
}

func clockTimeGet(c call, a []uint64) uint32 {
	if uint32(a[0]) > 3 {
		return errInvalid
	}
	c.put64(a[2], c.now(uint32(a[0])))
	return success
}

func clockResGet(c call, a []uint64) uint32 {
	c.put64(a[1], uint64(tick))
	return success
}

// pollOneoff reports the subscriptions that are due first, after waiting for them.
func pollOneoff(c call, a []uint64) uint32 {
	const subscriptionSize, eventSize, clockTag, absolute = 48, 32, 0, 1
	count := uint64(uint32(a[2]))
	if count == 0 || count > maxVector {
		return errInvalid
	}
	subscriptions := slices.Clone(c.bytes(a[0], count*subscriptionSize)) // the events may overlap them
	events := c.bytes(a[1], count*eventSize)
	waits := make([]uint64, count)
	for i := range waits {
		if s := subscriptions[i*subscriptionSize:]; s[8] == clockTag {
			if waits[i] = le.Uint64(s[24:]); s[40]&absolute != 0 {
				waits[i] -= min(waits[i], c.now(le.Uint32(s[16:])))
			}
		}
	}
	wait := slices.Min(waits)
	sleep := time.Duration(min(wait, math.MaxInt64))
	if sleep > 0 && !c.Timer.Sleep(sleep) {
		panic(ending{guest.ErrExpired})
	}
	c.Slept += (sleep + tick - 1).Truncate(tick) // a frozen clock must pass what was slept for

	var due uint32
	for i := range waits {
		if s, event := subscriptions[i*subscriptionSize:], events[due*eventSize:][:eventSize]; waits[i] == wait {
			clear(event)
			copy(event, s[:8]) // the guest's own label
			event[10] = s[8]
			due++
		}
	}
	c.put32(a[3], due)
	return success
}

func randomGet(c call, a []uint64) uint32 {
	if !c.Seeded {
		var seed [32]byte
		if c.Deterministic {
			seed = sha256.Sum256(c.Seed)
		} else {
			rand.Read(seed[:])
		}
		c.Random.Seed(seed)
		c.Seeded = true
	}
	c.RandomReads++
	_, _ = c.Random.Read(c.bytes(a[0], a[1]))
	return success
}

func argsGet(c call, a []uint64) uint32 {
	c.put32(a[0], uint32(a[1]))
	copy(c.bytes(a[1], uint64(len(programName))), programName)
	return success
}

func answer(errno uint32) handler {
	return func(call, []uint64) uint32 { return errno }
}

func sizes(count, size int) handler {
	return func(c call, a []uint64) uint32 {
		c.put32(a[0], uint32(count))
		c.put32(a[1], uint32(size))
		return success
	}
}

// blank answers with a record of zeros.
func blank(size uint64) handler {
	return func(c call, a []uint64) uint32 {
		clear(c.bytes(a[1], size))
		return success
	}
}
