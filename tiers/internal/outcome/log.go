package outcome

import (
	"fmt"

	"github.com/toolhost/toolhost/tiers"
)

// A Log keeps the start and the end of what is written to it: Go puts the
// cause of a crash first, Python last. Writing past the limit is no error.
type Log struct {
	// Limit is how many bytes are kept. Zero means [tiers.DefaultLogLimit].
	Limit int

	head, tail []byte
	total      int64
}

func (l *Log) halves() (head, tail int) {
	limit := l.Limit
	if limit <= 0 {
		limit = tiers.DefaultLogLimit
	}
	return limit - limit/2, limit / 2
}

// Write takes time in proportion to the lesser of len(p) and the limit.
func (l *Log) Write(p []byte) (int, error) {
	headSize, tailSize := l.halves()
	l.total += int64(len(p))
	n := min(len(p), headSize-len(l.head))
	l.head = append(l.head, p[:n]...)
	l.tail = append(l.tail, last(p[n:], tailSize)...)
	if len(l.tail) > 2*tailSize {
		l.tail = append(l.tail[:0], last(l.tail, tailSize)...)
	}
	return len(p), nil
}

// Bytes returns what was kept, with a line that says how much was cut.
func (l *Log) Bytes() []byte {
	_, tailSize := l.halves()
	kept, tail := l.head[:len(l.head):len(l.head)], last(l.tail, tailSize)
	if cut := l.total - int64(len(kept)+len(tail)); cut > 0 {
		kept = fmt.Appendf(kept, "\n[%d bytes cut]\n", cut)
	}
	return append(kept, tail...)
}

func last(p []byte, n int) []byte { return p[max(0, len(p)-n):] }
