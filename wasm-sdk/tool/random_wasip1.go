package tool

import (
	"math/rand/v2"
	"unsafe"
)

// The runtime's generator feeds math/rand, math/rand/v2, hash/maphash, select
// and the order of maps. Its state is in the snapshot, so without new state
// every call would roll the same dice, and Go has no API to give it any.

// generatorState mirrors the runtime's chacha8rand.State and the field after it.
type generatorState struct {
	buffer      [32]uint64
	seed        [4]uint64
	next, count uint32 // positions in buffer
	block       uint32
	cheap       uint64 // a second generator, for select
}

// generator is nil until its layout is proved.
var generator *generatorState

// getm is one of the names that the runtime promises to keep linkable.
//
//go:linkname getm runtime.getm
func getm() unsafe.Pointer

//go:linkname cheaprand runtime.cheaprand
func cheaprand() uint32

//go:wasmimport wasi_snapshot_preview1 random_get
//go:noescape
func randomGet(buffer unsafe.Pointer, length int32) int32

// findGenerator looks for the state in the runtime's record of its one thread.
func findGenerator() bool {
	const searched = 4096 // more than the record's size
	for offset := 0; offset < searched; offset += 8 {
		if g := (*generatorState)(unsafe.Add(getm(), offset)); g.tracksRuntime() && g.steersRuntime() {
			generator = g
			return true
		}
	}
	return false
}

// tracksRuntime only reads, so it is safe on a wrong guess.
func (g *generatorState) tracksRuntime() bool {
	if g.count == 0 || g.count > uint32(len(g.buffer)) {
		return false
	}
	for range 5 * len(g.buffer) { // through several refills and a new seed
		drawn := rand.Uint64()
		if last := g.next - 1; last >= uint32(len(g.buffer)) || g.buffer[last] != drawn {
			return false
		}
	}
	before := g.cheap
	cheaprand()
	return g.cheap != before
}

// steersRuntime proves that what reseed writes decides every later draw.
func (g *generatorState) steersRuntime() bool {
	saved := *g
	defer func() { *g = saved }()
	draw := func(seed uint64) (first, sum uint64) {
		*g = generatorState{buffer: [32]uint64{1234}, seed: [4]uint64{seed}, count: 32, cheap: 1}
		first = rand.Uint64()
		for range 5 * len(g.buffer) {
			sum += rand.Uint64()
		}
		return first, sum
	}
	first, sum := draw(1)
	_, same := draw(1)
	_, other := draw(2)
	return first == 1234 && sum == same && sum != other
}

// reseed fills the buffer too, so that a call's first draws compute no block.
func reseed() {
	g := generator
	if g == nil {
		return // with no snapshot, this instance has seeded itself
	}
	if randomGet(unsafe.Pointer(g), int32(unsafe.Sizeof(*g))) != 0 {
		panic("tool: the host gave no randomness")
	}
	g.next, g.count, g.block = 0, uint32(len(g.buffer)), 0
}
