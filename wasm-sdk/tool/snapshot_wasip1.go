package tool

import (
	"os"
	"runtime"
	"runtime/debug"
	"unsafe"
)

// warm readies the module for its snapshot: whatever is done here, no call
// does again. It returns 1 if calls must not share a snapshot.
//
//go:wasmexport toolhost_warm
func warm(memoryLimit int64, clockReads, randomReads int32) int32 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	limitHeap(memoryLimit)

	if reason := whyNoSnapshot(clockReads, randomReads, stats.NumGC); reason != "" {
		_, _ = os.Stderr.WriteString("every call will initialise the tool anew, which is slow, because " + reason + "\n")
		return 1
	}
	if registered == nil {
		return 0
	}
	registered.warm()
	runtime.ReadMemStats(&stats)
	if stats.NumGC > 0 || stats.HeapAlloc > stats.NextGC/2 {
		// Else every call might finish, or start, the same collection.
		runtime.GC()
		registered.warm()
	}
	primeAllocator()
	growStack(0)
	return 0
}

// seededAt is set by `toolhost build`, to where an initialiser draws from math/rand.
var seededAt string

func whyNoSnapshot(clockReads, randomReads int32, collections uint32) string {
	const mend = "; do that in the handler"
	switch {
	case seededAt != "":
		return "a package initialiser draws a random number at " + seededAt + mend
	case randomReads > 1: // the runtime seeds itself once
		return "a package initialiser reads crypto/rand" + mend
	case uint32(clockReads) > collections: // each collection notes when it ended
		return "a package initialiser reads the clock" + mend
	case !findGenerator():
		return "the SDK cannot reseed the random generator of " + runtime.Version() + "; upgrade the SDK"
	}
	return ""
}

// limitHeap makes the collector work harder before the host refuses more memory.
func limitHeap(memoryLimit int64) {
	// The runtime counts neither the program's data, which ends near this
	// variable, nor the gaps in its heap, which a linear memory cannot give back.
	static := int64(uintptr(unsafe.Pointer(&generator)))
	if memoryLimit > static {
		debug.SetMemoryLimit((memoryLimit - static) / 4 * 3)
	}
}

var (
	plainSink   []byte
	pointerSink []*byte
)

// primeAllocator gives each small size class a span, which would otherwise be
// set up by the first allocation of that size in every call.
func primeAllocator() {
	for size := 8; size <= 2048; size += max(8, size/128*8) {
		plainSink = make([]byte, size)
		pointerSink = make([]*byte, size/8)
	}
	plainSink, pointerSink = nil, nil
}

// growStack leaves the stack large enough that an ordinary call never moves it.
//
//go:noinline
func growStack(i int) byte {
	var frame [24 << 10]byte
	frame[i] = 1
	return frame[len(frame)-1-i]
}
