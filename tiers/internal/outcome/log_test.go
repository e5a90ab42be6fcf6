package outcome

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestLogKeepsTheSameHoweverItIsWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		log, all := Log{Limit: 1 + random.IntN(40)}, ""
		for range random.IntN(12) {
			piece := fmt.Sprint(random.Uint64() >> random.IntN(64))
			_, _ = log.Write([]byte(piece))
			all += piece
		}
		want := all
		if cut, tail := len(all)-log.Limit, log.Limit/2; cut > 0 {
			want = fmt.Sprintf("%s\n[%d bytes cut]\n%s", all[:log.Limit-tail], cut, all[len(all)-tail:])
		}
		if got := string(log.Bytes()); got != want {
			t.Fatalf("limit %d: got %q, want %q", log.Limit, got, want)
		}
	}
}
