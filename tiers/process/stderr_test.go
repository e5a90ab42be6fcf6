package process

import (
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"
)

func FuzzSecretsAreCutHoweverTheLogArrives(f *testing.F) {
	for size := range uint8(5) {
		f.Add("a hunter2 b hunthunter2hunter2 hunter", "hunter2", size)
		f.Add("aaaaaaa\x00toolhost", "aa", size)
	}
	f.Fuzz(func(t *testing.T, text, secret string, size uint8) {
		if secret == "" || len(text) > 200 || strings.Contains(text, ":") { // the last may be a mark, or progress
			t.Skip()
		}
		pipe, feed := io.Pipe()
		s := newStderr(pipe, []string{secret}, slog.New(slog.DiscardHandler))
		for piece := range slices.Chunk([]byte(text), int(size)+1) {
			_, _ = feed.Write(piece)
		}
		feed.Close()
		s.await(time.Minute)
		if got, want := string(s.end()), strings.ReplaceAll(text, secret, redacted); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
