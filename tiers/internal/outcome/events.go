package outcome

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/toolhost/toolhost/tiers"
)

const (
	marker = "toolhost:progress "
	// maxLine bounds an event. A longer line of the log is shown in pieces, and is no report of progress.
	maxLine = 4 << 10
	// leastCost is what a line counts against the limit however short it is, as each becomes a message.
	leastCost = 16

	notShown = "[the log is over its limit, and the rest is not shown]"
)

// scan takes reports of progress out of p, and keeps the rest.
func (l *Log) scan(p []byte) {
	for len(p) > 0 {
		if l.midLine || len(l.held) == 0 && !mayReport(p) {
			end := bytes.Index(p, []byte("\n"+marker)) + 1
			if end == 0 {
				end = bytes.LastIndexByte(p, '\n') + 1
			}
			if l.midLine = end == 0; l.midLine {
				end = len(p)
			}
			l.keep(p[:end])
			p = p[end:]
			continue
		}
		n, whole := lineEnd(p, maxLine-len(l.held))
		l.held, p = append(l.held, p[:n]...), p[n:]
		if whole {
			l.settle()
		} else if len(l.held) == maxLine || !mayReport(l.held) {
			l.release()
		}
	}
}

// lineEnd returns how much of p belongs to its first line, up to room, and whether that ends the line.
func lineEnd(p []byte, room int) (n int, whole bool) {
	n = min(len(p), room)
	if i := bytes.IndexByte(p[:n], '\n'); i >= 0 {
		return i + 1, true
	}
	return n, false
}

func mayReport(start []byte) bool {
	n := min(len(start), len(marker))
	return string(start[:n]) == marker[:n]
}

// settle ends the line that is held.
func (l *Log) settle() {
	progress, ok := parseProgress(l.held)
	if !ok {
		l.keep(l.held)
	} else if l.Watch != nil {
		l.Watch(tiers.Event{Progress: new(progress)})
	}
	l.held = l.held[:0]
}

// release gives up on the line that is held, before its end.
func (l *Log) release() {
	l.keep(l.held)
	l.held, l.midLine = l.held[:0], true
}

func parseProgress(line []byte) (p tiers.Progress, ok bool) {
	line, ok = bytes.CutPrefix(line, []byte(marker))
	if !ok {
		return p, false
	}
	amounts, message, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
	done, total, hasTotal := bytes.Cut(amounts, []byte("/"))
	if p.Done, ok = parseAmount(done); ok && hasTotal {
		p.Total, ok = parseAmount(total)
	}
	p.Message = strings.TrimSpace(asText(message))
	return p, ok
}

func parseAmount(text []byte) (float64, bool) {
	if len(text) > 32 {
		return 0, false
	}
	amount, err := strconv.ParseFloat(string(text), 64)
	return amount, err == nil && amount >= 0 && !math.IsInf(amount, 0)
}

// show passes the log's lines to Watch, until they come to the limit.
func (l *Log) show(p []byte) {
	for len(p) > 0 && l.showing() {
		n, whole := lineEnd(p, maxLine-len(l.line))
		if l.line, p = append(l.line, p[:n]...), p[n:]; whole || len(l.line) == maxLine {
			l.showLine()
		}
	}
}

func (l *Log) showing() bool { return l.Watch != nil && l.shown <= l.limit() }

func (l *Log) showLine() {
	text := asText(bytes.TrimSuffix(bytes.TrimSuffix(l.line, []byte("\n")), []byte("\r")))
	if l.shown += max(len(text), leastCost); !l.showing() {
		text = notShown
	}
	l.line = l.line[:0]
	l.Watch(tiers.Event{Log: text})
}

// asText leaves no zero byte, which ends the events in a sandbox's stream.
func asText(p []byte) string {
	return strings.ReplaceAll(strings.ToValidUTF8(string(p), "\uFFFD"), "\x00", "\uFFFD")
}

// Line returns an event as the tool wrote it, for another Log to read.
func Line(e tiers.Event) []byte {
	p := e.Progress
	if p == nil {
		return []byte(e.Log + "\n")
	}
	line := strconv.AppendFloat([]byte(marker), p.Done, 'g', -1, 64)
	if p.Total != 0 {
		line = strconv.AppendFloat(append(line, '/'), p.Total, 'g', -1, 64)
	}
	return append(line, " "+p.Message+"\n"...)
}
