package imports

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/guest"
)

type timer struct {
	expired bool
	slept   time.Duration
}

func (t *timer) Expired() bool              { return t.expired }
func (t *timer) Sleep(d time.Duration) bool { t.slept += d; return d < time.Hour }

func newState() *guest.State {
	return &guest.State{Memory: make([]byte, 4096), OutputLimit: 64, Log: &bytes.Buffer{}, Timer: &timer{}, HTTP: echo}
}

func echo(request []byte, timeout time.Duration) []byte {
	return []byte(string(request) + " within " + timeout.String())
}

func invoke(t *testing.T, s *guest.State, name string, args ...uint64) (uint32, error) {
	t.Helper()
	i := slices.IndexFunc(table, func(f Func) bool { return f.Name == name })
	return table[i].Call(s, args)
}

func succeed(t *testing.T, s *guest.State, name string, args ...uint64) {
	t.Helper()
	if errno, err := invoke(t, s, name, args...); errno != success || err != nil {
		t.Fatalf("%s: errno %d, %v", name, errno, err)
	}
}

func wildArguments(random *rand.Rand, f Func) []uint64 {
	edges := []uint64{0, 1, 2, 3, 8, 1024, 1025, 4088, 4095, 4096, 1 << 29, 1 << 31, 1<<32 - 1, 1<<32 + 1, 1<<64 - 1}
	args := make([]uint64, strings.Index(f.types, ":"))
	for i := range args {
		args[i] = edges[random.IntN(len(edges))]
	}
	return args
}

func TestWildArgumentsEndOnlyInKnownWays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, f := range table {
		for range 2000 {
			s := newState()
			s.Input = []byte("input")
			for i := 0; i < 64; i += 4 {
				le.PutUint32(s.Memory[i:], random.Uint32()>>random.IntN(33))
			}
			args := wildArguments(random, f)
			_, err := f.Call(s, args)
			_, exited := errors.AsType[guest.Exit](err)
			_, failed := errors.AsType[guest.Failure](err)
			known := errors.Is(err, guest.ErrBadPointer) || errors.Is(err, guest.ErrOutputLimit) || errors.Is(err, guest.ErrExpired)
			if err != nil && !exited && !failed && !known || int64(len(s.Output)) > s.OutputLimit {
				t.Fatalf("%s%v: %v, with %d bytes of output", f.Name, args, err, len(s.Output))
			}
		}
	}
}

// The kinds are what a reviewer reads, so they must be true.
func TestKindsTellWhatReachesFiles(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, f := range table {
		reached := false
		for range 200 {
			s := newState()
			s.Files = func(string, []uint64) uint32 { reached = true; return success }
			errno, _ := f.Call(s, wildArguments(random, f))
			if f.Kind == Refused && errno == success {
				t.Errorf("%s is listed as refused, and succeeded", f.Name)
			}
		}
		if want := f.Kind == SandboxOnly || f.Name == "fd_read" || f.Name == "fd_write"; reached != want {
			t.Errorf("%s (%s) reaches files: %v", f.Name, f.Kind, reached)
		}
		if (f.Kind == SandboxOnly) != (f.Grant == filesystem) {
			t.Errorf("%s is %s, with the grant %q", f.Name, f.Kind, f.Grant)
		}
		if f.Kind == SandboxOnly {
			args := wildArguments(random, f)
			args[0] = 3
			if errno, err := f.Call(newState(), args); errno != errBadFile || err != nil {
				t.Errorf("%s outside a sandbox: errno %d, %v", f.Name, errno, err)
			}
		}
	}
}

func TestOnlyTheEgressGrantReachesTheBroker(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for _, f := range table {
		reached := false
		for range 500 {
			s := newState()
			s.HTTP = func([]byte, time.Duration) []byte { reached = true; return nil }
			_, _ = f.Call(s, wildArguments(random, f))
		}
		if reached != (f.Grant == egress) {
			t.Errorf("%s, with the grant %q, reaches the broker: %v", f.Name, f.Grant, reached)
		}
	}
}

func TestAResponseIsReadInPieces(t *testing.T) {
	s := newState()
	copy(s.Memory, "ask")
	for _, step := range []struct{ length, at, room, unread uint64 }{{3, 0, 0, 15}, {0, 100, 4, 15}, {0, 104, 50, 11}, {0, 200, 50, 0}} {
		if unread, err := invoke(t, s, "http_request", 0, step.length, 1500, step.at, step.room); uint64(unread) != step.unread || err != nil {
			t.Errorf("%+v: %d, %v", step, unread, err)
		}
	}
	if got := string(s.Memory[100:116]); got != "ask within 1.5s\x00" {
		t.Errorf("got %q", got)
	}
}

func TestNothingRunsOnceExpired(t *testing.T) {
	for _, f := range table {
		s := newState()
		s.Timer = &timer{expired: true}
		if _, err := f.Call(s, make([]uint64, 9)); !errors.Is(err, guest.ErrExpired) {
			t.Errorf("%s: %v", f.Name, err)
		}
	}
}

func TestStdioSpansBuffers(t *testing.T) {
	s := newState()
	s.Input = []byte("abcdefg")
	for i, v := range []uint32{100, 3, 200, 10} {
		le.PutUint32(s.Memory[4*i:], v)
	}
	succeed(t, s, "fd_read", 0, 0, 2, 16)
	if n := le.Uint32(s.Memory[16:]); n != 7 || string(s.Memory[100:103])+string(s.Memory[200:204]) != "abcdefg" {
		t.Fatalf("read %d bytes", n)
	}
	succeed(t, s, "fd_read", 0, 0, 2, 16)
	if n := le.Uint32(s.Memory[16:]); n != 0 {
		t.Errorf("read %d bytes at the end of the input", n)
	}

	le.PutUint32(s.Memory[12:], 4)
	succeed(t, s, "fd_write", 1, 0, 2, 16)
	succeed(t, s, "fd_write", 2, 0, 1, 16)
	s.StdoutIsLog = true
	succeed(t, s, "fd_write", 1, 8, 1, 16)
	if log := s.Log.(*bytes.Buffer).String(); string(s.Output) != "abcdefg" || log != "abcdefg" {
		t.Errorf("output %q, log %q", s.Output, log)
	}
}

func TestClocksTickByTheMillisecond(t *testing.T) {
	s := newState()
	succeed(t, s, "clock_time_get", 0, 0, 0)
	if got := time.Unix(0, int64(le.Uint64(s.Memory))); got.Nanosecond()%1e6 != 0 || time.Since(got).Abs() > time.Minute {
		t.Errorf("the wall clock says %v", got)
	}
}

func TestPollWaitsForTheFirstClock(t *testing.T) {
	s := newState()
	s.Deterministic = true
	subscribe := func(slot, label int, wait time.Duration, flags byte) {
		p := s.Memory[48*slot:]
		le.PutUint64(p, uint64(label))
		le.PutUint32(p[16:], 1)
		le.PutUint64(p[24:], uint64(wait))
		p[40] = flags
	}
	subscribe(0, 7, time.Minute, 0)
	subscribe(1, 8, time.Second+1500*time.Microsecond, 1)
	succeed(t, s, "poll_oneoff", 0, 200, 2, 300)
	succeed(t, s, "clock_time_get", 1, 0, 400)
	due, label, now := le.Uint32(s.Memory[300:]), le.Uint64(s.Memory[200:]), time.Duration(le.Uint64(s.Memory[400:]))
	if slept := s.Timer.(*timer).slept; due != 1 || label != 8 || slept != 1500*time.Microsecond || now != 1002*time.Millisecond {
		t.Errorf("%d due, label %d, slept %v, the clock says %v", due, label, slept, now)
	}
}
