package process

import (
	"bytes"
	"cmp"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
)

const (
	// startupLog bounds what is kept of what a process prints as it starts.
	startupLog = 2 << 10
	redacted   = "[secret]"
)

// A stderr reads what a process prints, cuts the secrets from it, and gives it to the call in progress.
type stderr struct {
	secrets [][]byte // longest first
	logger  *slog.Logger
	marks   chan struct{} // gets a value at the end of each call's log, and is closed at the end of all

	mu       sync.Mutex
	log      *outcome.Log // nil between calls
	loggedAt time.Time
}

// newStderr starts with the log of the process's start.
func newStderr(pipe io.ReadCloser, secrets []string, logger *slog.Logger) *stderr {
	s := &stderr{logger: logger, marks: make(chan struct{}, 1), log: &outcome.Log{Limit: startupLog}}
	for _, secret := range secrets {
		if secret != "" {
			s.secrets = append(s.secrets, []byte(secret))
		}
	}
	slices.SortFunc(s.secrets, func(a, b []byte) int { return cmp.Compare(len(b), len(a)) })
	go s.read(pipe)
	return s
}

func (s *stderr) read(pipe io.ReadCloser) {
	defer close(s.marks)
	defer pipe.Close()
	mark := []byte(pluginrpc.EndOfLog)
	var pending []byte
	for buffer := make([]byte, 16<<10); ; {
		n, err := pipe.Read(buffer)
		pending = append(pending, buffer[:n]...)
		for {
			before, after, found := bytes.Cut(pending, mark)
			if !found {
				break
			}
			s.write(before)
			pending = after
			select {
			case s.marks <- struct{}{}:
			default:
			}
		}
		if err != nil {
			s.write(pending)
			return
		}
		whole := s.whole(pending, mark)
		s.write(pending[:whole])
		pending = pending[whole:]
	}
}

// whole returns how much of text can be passed on without parting a mark or a secret, complete or yet to be.
func (s *stderr) whole(text, mark []byte) int {
	cut := len(text)
	for moved := true; moved && len(text)-cut < 1<<20; {
		moved = false
		for _, word := range append(s.secrets[:len(s.secrets):len(s.secrets)], mark) {
			for at := max(0, cut-len(word)+1); at < cut; at++ {
				if bytes.HasPrefix(word, text[at:min(len(text), at+len(word))]) {
					cut, moved = at, true
				}
			}
		}
	}
	if len(text)-cut >= 1<<20 { // one secret over and over
		return len(text)
	}
	return cut
}

func (s *stderr) redact(text []byte) []byte {
	for _, secret := range s.secrets {
		text = bytes.ReplaceAll(text, secret, []byte(redacted))
	}
	return text
}

func (s *stderr) write(text []byte) {
	if len(text) == 0 {
		return
	}
	text = s.redact(text)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log != nil {
		_, _ = s.log.Write(text)
	} else if time.Since(s.loggedAt) > time.Second {
		s.loggedAt = time.Now()
		s.logger.Info("a plugin printed between calls", "log", string(text[:min(len(text), startupLog)]))
	}
}

// begin starts a call's log.
func (s *stderr) begin(call tiers.Call) {
	select {
	case <-s.marks: // one that the tool printed itself
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = &outcome.Log{Limit: call.LogLimit, Watch: call.Watch}
}

// await reports whether the log has ended in time, by its mark or with its process.
func (s *stderr) await(patience time.Duration) bool {
	select {
	case <-s.marks:
		return true
	case <-time.After(patience):
		return false
	}
}

// end returns the log.
func (s *stderr) end() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	log := s.log
	s.log = nil
	return log.Bytes()
}
