package outcome

import (
	"fmt"

	"github.com/toolhost/toolhost/tiers"
)

// window is how much of each end of one write is searched for reports of progress.
const window = 32 << 10

// A Log keeps the start and the end of what is written to it: Go puts the
// cause of a crash first, Python last. Writing past the limit is no error.
// Reports of progress are left out, whether or not anyone watches.
type Log struct {
	// Limit is how many bytes are kept. Zero means [tiers.DefaultLogLimit].
	Limit int
	// Watch is as in [tiers.Call].
	Watch func(tiers.Event)

	head, tail []byte
	total      int64

	held    []byte // the start of a line that may be a report of progress
	midLine bool   // the present line is not one
	line    []byte // the start of the next line for Watch
	shown   int
}

func (l *Log) limit() int {
	if l.Limit <= 0 {
		return tiers.DefaultLogLimit
	}
	return l.Limit
}

func (l *Log) halves() (head, tail int) { return l.limit() - l.limit()/2, l.limit() / 2 }

// Write takes a bounded time however long p is, since a guest can write all its memory again and again for no fuel.
func (l *Log) Write(p []byte) (int, error) {
	if len(p) <= 2*window {
		l.scan(p)
		return len(p), nil
	}
	l.scan(p[:window])
	l.release()
	l.keep(p[window : len(p)-window])
	l.scan(p[len(p)-window:])
	return len(p), nil
}

func (l *Log) keep(p []byte) {
	l.show(p)
	headSize, tailSize := l.halves()
	l.total += int64(len(p))
	n := min(len(p), headSize-len(l.head))
	l.head = append(l.head, p[:n]...)
	l.tail = append(l.tail, last(p[n:], tailSize)...)
	if len(l.tail) > 2*tailSize {
		l.tail = append(l.tail[:0], last(l.tail, tailSize)...)
	}
}

// Bytes ends the last line, and returns what was kept, with a line that says how much was cut.
func (l *Log) Bytes() []byte {
	if len(l.held) > 0 {
		l.settle()
	}
	if len(l.line) > 0 {
		l.showLine()
	}
	_, tailSize := l.halves()
	kept, tail := l.head[:len(l.head):len(l.head)], last(l.tail, tailSize)
	if cut := l.total - int64(len(kept)+len(tail)); cut > 0 {
		kept = fmt.Appendf(kept, "\n[%d bytes cut]\n", cut)
	}
	return append(kept, tail...)
}

func last(p []byte, n int) []byte { return p[max(0, len(p)-n):] }
