package tool

import (
	"os"
	"strconv"
	"strings"
)

// maxProgressMessage keeps a report within the line that the host reads.
const maxProgressMessage = 1024

// Progress tells a caller who is watching that done units of work are finished, out
// of total. A total of zero means that it is not known, and the message may be empty.
// Reports are no part of the log, and of several in quick succession the caller may get only the last.
func Progress(done, total int, message string) {
	_, _ = os.Stderr.Write(progressLine(done, total, message))
}

func progressLine(done, total int, message string) []byte {
	line := strconv.AppendInt([]byte("toolhost:progress "), int64(max(done, 0)), 10)
	if total > 0 {
		line = strconv.AppendInt(append(line, '/'), int64(total), 10)
	}
	message = strings.ReplaceAll(message[:min(len(message), maxProgressMessage)], "\n", " ")
	return append(line, " "+message+"\n"...)
}
