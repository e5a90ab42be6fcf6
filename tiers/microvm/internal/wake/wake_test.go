package wake

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"
)

func FuzzDecode(f *testing.F) {
	f.Add(Request{Ping: true, Now: time.Unix(0, 0)}.Encode())
	f.Add(Request{Seed: [32]byte{1, 31: 2}, Now: time.Unix(3, 4), In: 5, Tmp: 6, Out: 7, Memory: 1 << 40, Processes: 9, Exec: true, Cache: true}.Encode())
	f.Add([]byte{version})
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := Decode(data)
		if err != nil {
			return
		}
		if again, err := Decode(r.Encode()); err != nil || again != r || !bytes.Equal(r.Encode()[5:], data[5:]) {
			t.Errorf("%+v became %+v, %v", r, again, err)
		}
	})
}

// FuzzAsk plays a guest that says anything.
func FuzzAsk(f *testing.F) {
	for _, answer := range []string{"\nthe agent's", "no disk\n", "", strings.Repeat("x", 2*maxAnswer) + "\n"} {
		f.Add(answer)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		from := strings.NewReader(answer)
		err := Ask(struct {
			io.Reader
			io.Writer
		}{from, io.Discard}, Request{})
		if read := len(answer) - from.Len(); (err == nil) != strings.HasPrefix(answer, "\n") || err == nil && read != 1 || read > maxAnswer {
			t.Errorf("it read %d bytes, %v", read, err)
		}
	})
}
