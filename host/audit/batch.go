package audit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// Format is the version of a batch, and of a record's JSON.
const Format = 1

// A packed batch is the byte [Format] and an S2 block. The block holds the worker's name and then
// items, each a kind and its fields. A number is a uvarint, and a text is its length and its bytes.
// It is not JSON because every call pays for writing it.
const (
	profileItem = 'P' // a version of a tool, which later calls cite by its number
	callItem    = 'C'
	gapItem     = 'G'
)

// maxUnpacked bounds the memory that a reader spends on one batch.
const maxUnpacked = 64 << 20

var errDamaged = errors.New("the batch of audit records is damaged")

// A batch is records on their way to the sink.
type batch struct {
	raw      []byte
	span     gap // what would be lost with it
	profiles map[*host.Profile]uint64

	// In strict mode, done is closed once saved is final.
	done  chan struct{}
	saved bool
}

// newBatch writes over buffer.
func newBatch(worker string, buffer []byte) *batch {
	return &batch{raw: appendText(buffer[:0], worker), profiles: map[*host.Profile]uint64{}}
}

func (b *batch) add(e *entry) {
	profile := b.profiles[e.profile]
	if profile == 0 && e.profile != nil {
		profile = b.addProfile(e.profile)
	}
	raw := appendNumbers(append(b.raw, callItem), profile,
		uint64(e.start), uint64(e.queued), uint64(e.ran), uint64(e.total), uint64(e.tier), uint64(e.minTier),
		number(e.warm), number(e.emulated), e.fuel, uint64(e.memory), uint64(e.requests))
	raw = appendText(appendText(appendText(appendText(raw, e.id), e.tool), e.caller), e.traceParent)
	raw = appendText(appendText(appendText(raw, e.code), e.message), e.egress)
	b.raw = appendPayload(appendPayload(raw, &e.input), &e.output)
	b.span.merge(gap{1, e.start, e.start})
}

func (b *batch) addProfile(p *host.Profile) uint64 {
	b.raw = appendText(appendText(appendText(append(b.raw, profileItem), p.Manifest.Version), p.Digest), p.Review)
	b.raw = appendNumbers(b.raw, number(p.Manifest.Deterministic), uint64(p.Tier), uint64(len(p.Reasons)))
	for _, reason := range p.Reasons {
		b.raw = appendText(appendNumbers(b.raw, uint64(reason.Tier)), reason.Why)
	}
	b.profiles[p] = uint64(len(b.profiles) + 1)
	return b.profiles[p]
}

func (b *batch) addGap(g gap) {
	b.raw = appendNumbers(append(b.raw, gapItem), g.records, uint64(g.from), uint64(g.to))
}

// pack writes over buffer.
func (b *batch) pack(buffer []byte) []byte {
	size := 1 + s2.MaxEncodedLen(len(b.raw))
	if cap(buffer) < size {
		buffer = make([]byte, size)
	}
	buffer = buffer[:size]
	buffer[0] = Format
	return buffer[:1+len(s2.Encode(buffer[1:], b.raw))]
}

func number(flag bool) uint64 {
	if flag {
		return 1
	}
	return 0
}

func appendNumbers(raw []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		raw = binary.AppendUvarint(raw, n)
	}
	return raw
}

func appendText[T ~string | ~[]byte](raw []byte, text T) []byte {
	return append(binary.AppendUvarint(raw, uint64(len(text))), text...)
}

func appendPayload(raw []byte, p *payload) []byte {
	raw = appendNumbers(raw, uint64(p.omitted), uint64(p.size))
	if p.omitted != kept {
		return append(raw, p.digest[:]...)
	}
	return append(raw, p.data...)
}

// unpack visits the items of a packed batch in order, up to any damage. It reuses the entry.
func unpack(packed []byte, call func(worker string, e *entry), lost func(worker string, g gap)) error {
	if len(packed) == 0 {
		return errDamaged
	}
	if packed[0] != Format {
		return fmt.Errorf("the batch of audit records has format %d, and this toolhost reads format %d; use a newer one", packed[0], Format)
	}
	if size, err := s2.DecodedLen(packed[1:]); err != nil || size > maxUnpacked {
		return errDamaged
	}
	raw, err := s2.Decode(nil, packed[1:])
	if err != nil {
		return errDamaged
	}
	r := reader{rest: raw, profiles: []*host.Profile{nil}}
	worker := r.text()
	var e entry
	for len(r.rest) > 0 {
		switch r.number() {
		case profileItem:
			r.profile()
		case callItem:
			if r.entry(&e); !r.damaged {
				call(worker, &e)
			}
		case gapItem:
			if g := (gap{r.number(), int64(r.number()), int64(r.number())}); !r.damaged {
				lost(worker, g)
			}
		default:
			r.fail()
		}
	}
	if r.damaged {
		return errDamaged
	}
	return nil
}

// A reader returns zeros once it has met damage.
type reader struct {
	rest     []byte
	profiles []*host.Profile
	damaged  bool
}

func (r *reader) fail() { r.rest, r.damaged = nil, true }

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) below(limit int) uint64 {
	n := r.number()
	if n >= uint64(limit) {
		r.fail()
		return 0
	}
	return n
}

func (r *reader) bytes(size uint64) (data []byte) {
	if size > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	data, r.rest = r.rest[:size], r.rest[size:]
	return data
}

func (r *reader) text() string            { return string(r.bytes(r.number())) }
func (r *reader) flag() bool              { return r.number() != 0 }
func (r *reader) duration() time.Duration { return time.Duration(r.number()) }
func (r *reader) tier() manifests.Tier    { return manifests.Tier(r.number()) }

func (r *reader) profile() {
	p := &host.Profile{}
	p.Manifest.Version, p.Digest, p.Review = r.text(), r.text(), r.text()
	p.Manifest.Deterministic, p.Tier = r.flag(), r.tier()
	for left := r.below(256); left > 0; left-- {
		p.Reasons = append(p.Reasons, manifests.Reason{Tier: r.tier(), Why: r.text()})
	}
	r.profiles = append(r.profiles, p)
}

func (r *reader) entry(e *entry) {
	e.profile = r.profiles[r.below(len(r.profiles))]
	e.start, e.queued, e.ran, e.total, e.tier, e.minTier = int64(r.number()), r.duration(), r.duration(), r.duration(), r.tier(), r.tier()
	e.warm, e.emulated, e.fuel, e.memory, e.requests = r.flag(), r.flag(), r.number(), int64(r.number()), int(r.number())
	e.id, e.tool, e.caller, e.traceParent = r.text(), r.text(), r.text(), r.text()
	e.code, e.message, e.egress = tiers.Code(r.text()), r.text(), r.bytes(r.number())
	e.input, e.output = r.payload(), r.payload()
}

func (r *reader) payload() payload {
	p := payload{omitted: omission(r.below(len(omissionNames))), size: int(r.number())}
	if p.omitted == kept {
		p.data = r.bytes(uint64(p.size))
	} else {
		copy(p.digest[:], r.bytes(uint64(len(p.digest))))
	}
	return p
}

// split returns a packed batch as several that each take at most limit bytes. A record that is too
// large by itself keeps only its data's digests and then, if need be, only the count of its requests.
func split(packed []byte, limit int) ([][]byte, error) {
	var worker string
	var entries []entry
	err := unpack(packed, func(name string, e *entry) { worker, entries = name, append(entries, *e) }, func(string, gap) {})
	if err != nil || len(entries) == 0 {
		return [][]byte{packed}, err
	}
	var halve func([]entry) [][]byte
	halve = func(entries []entry) [][]byte {
		b := newBatch(worker, nil)
		for i := range entries {
			b.add(&entries[i])
		}
		part, e := b.pack(nil), &entries[0]
		switch {
		case len(part) <= limit:
			return [][]byte{part}
		case len(entries) > 1:
			return append(halve(entries[:len(entries)/2]), halve(entries[len(entries)/2:])...)
		case e.input.omitted == kept || e.output.omitted == kept:
			e.omit(forSize)
		case len(e.egress) > 0 || e.message != "":
			e.egress, e.message = nil, ""
		default:
			return [][]byte{part} // the sink will say what is wrong
		}
		return halve(entries)
	}
	return halve(entries), nil
}
