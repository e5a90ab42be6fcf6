package wasmfile

import (
	"cmp"
	"slices"
)

// maxGap is the most zeros that are spelt out to save a segment.
const maxGap = 64

// JoinData makes one of data segments that lie close together: Go's linker starts another at each
// short run of zeros, tens of thousands in all. Memory starts as it would have. Nothing is joined
// unless every segment has a constant address, none overlaps another, and no code can name one.
func (m *Module) JoinData() {
	has := func(id SectionID) bool {
		return slices.ContainsFunc(m.sections, func(s section) bool { return s.id == id })
	}
	if !has(DataSection) || has(DataCountSection) {
		return
	}
	type segment struct {
		address int64
		data    []byte
	}
	var segments, joined []segment
	s := m.section(DataSection)
	r := &reader{data: s.body}
	r.each(func() { segments = append(segments, segment{r.dataAddress(), r.bytes()}) })
	if r.err != nil || len(r.data) > 0 {
		return
	}
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.address, b.address) })
	var end int64
	for _, next := range segments {
		switch gap := next.address - end; {
		case gap < 0:
			return
		case gap > maxGap || len(joined) == 0:
			joined = append(joined, next)
		default:
			last := &joined[len(joined)-1]
			last.data = append(append(last.data, make([]byte, gap)...), next.data...)
		}
		end = next.address + int64(len(next.data))
	}
	s.body = AppendU32(make([]byte, 0, len(s.body)), uint32(len(joined)))
	for _, j := range joined {
		s.body = appendBytes(append(s.body, Code{active}.Const(I32, j.address).Op(OpEnd)...), j.data)
	}
}

// active starts a segment that is written to the first memory as an instance is made.
const active = 0

// dataAddress reads the start of an active segment whose address is a constant below 2 GiB.
func (r *reader) dataAddress() int64 {
	const signBit = 0x40
	if r.u32() != active || Opcode(r.byte()) != OpI32Const {
		r.failf("not at a constant address")
	}
	before := r.data
	address := r.u32()
	if r.err == nil && (before[len(before)-len(r.data)-1]&signBit != 0 || Opcode(r.byte()) != OpEnd) {
		r.failf("not at a constant address")
	}
	return int64(address)
}
