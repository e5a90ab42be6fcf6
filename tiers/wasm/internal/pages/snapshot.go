// Package pages keeps a copy of a linear memory, and returns instances to it
// byte for byte at a cost that follows what they wrote, not their size.
package pages

// A Method is a way to restore a memory.
type Method int

const (
	// Copy copies all of it. It works everywhere.
	Copy Method = iota
	// Remap maps the snapshot again, so each page that a call writes costs it a fault. It needs Linux.
	Remap
	// Scan asks the kernel which pages were written, copies those back and
	// leaves them resident, so the next call takes no faults. It needs Linux 6.7.
	Scan
)

func (m Method) String() string { return [...]string{"copy", "remap", "scan"}[m] }

// A Snapshot is a memory at one moment. It is safe for concurrent use.
type Snapshot interface {
	// Attach makes memory equal the snapshot, whose size it must have. Except
	// with Copy, memory must be a mapping of its own that is outside Go's heap.
	Attach(memory []byte) (Attachment, error)
	// Close frees the snapshot. Its attachments must not be used afterwards.
	Close()
}

// An Attachment is a memory that can return to its snapshot. After an error,
// what the memory holds is unknown.
type Attachment interface {
	// Restore makes the memory equal the snapshot.
	Restore() error
	// Trim does so too, and gives back the pages kept for speed if they are many.
	Trim() error
}

type copied []byte

func (c copied) Attach(memory []byte) (Attachment, error) {
	a := copiedMemory{c, memory}
	return a, a.Restore()
}

func (copied) Close() {}

type copiedMemory struct{ snapshot, memory []byte }

func (c copiedMemory) Restore() error {
	copy(c.memory, c.snapshot)
	return nil
}

func (copiedMemory) Trim() error { return nil }
