package jobs

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// The clock stands still here, as it all but does on a fast machine.
func TestAStreamIsFoundCrowdedBeforeItIsFullHoweverFastItFills(t *testing.T) {
	for _, size := range []int64{512 << 10, 16 << 20, 1 << 30} {
		var r room
		info := jetstream.StreamInfo{Config: jetstream.StreamConfig{MaxBytes: size}}
		now, measurements := time.Now(), 0
		for info.State.Bytes < uint64(size) {
			crowded, stands := r.recall(now)
			if !stands {
				crowded = r.measure(now, &info)
				measurements++
			}
			if crowded {
				break
			}
			info.State.Bytes, info.State.LastSeq = info.State.Bytes+maxRecord, info.State.LastSeq+1
			r.saw(info.State.LastSeq)
		}
		if held := int64(info.State.Bytes); held <= size/2 || held > size*3/4 || measurements > 6 {
			t.Errorf("a stream of %d bytes took %d, and was measured %d times", size, held, measurements)
		}
	}
}

func TestAnOldMeasurementIsRenewedByOneCaller(t *testing.T) {
	var r room
	now := time.Now()
	r.measure(now, &jetstream.StreamInfo{})
	r.saw(1 << 40)
	for i, want := range []bool{false, true} {
		if _, stands := r.recall(now.Add(sizeEvery)); stands != want {
			t.Errorf("caller %d: stands is %t", i, stands)
		}
	}
}
