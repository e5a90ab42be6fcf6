package pages

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The PAGEMAP_SCAN ioctl, from linux/fs.h.
const (
	pagemapScan   = 0xc0606610
	pageIsFile    = 1 << 2
	pageIsPresent = 1 << 3
	pageIsSwapped = 1 << 4
)

type scanArgument struct {
	size, flags, start, end, walkEnd          uint64
	vector, vectorLength, maxPages            uint64
	inverted, required, anyOf, returnedAsKind uint64
}

type pageRange struct{ start, end, kind uint64 }

func (r pageRange) offsets(memory []byte) [2]int {
	return [2]int{int(r.start - address(memory)), int(r.end - address(memory))}
}

func address(memory []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&memory[0]))) }

var pagemap = sync.OnceValues(func() (int, error) {
	return unix.Open("/proc/self/pagemap", unix.O_RDONLY|unix.O_CLOEXEC, 0)
})

// A scanner holds the ioctl's buffers. The kernel gets one's address as a
// number, so it must be on the heap, which does not move.
type scanner struct {
	argument scanArgument
	ranges   []pageRange
}

// written returns the ranges of a private file mapping that are no longer the
// file's, whether in memory or in swap. Past maxResident the list is not complete.
func (s *scanner) written(memory []byte) (found []pageRange, complete bool, err error) {
	fd, err := pagemap()
	if err != nil {
		return nil, false, err
	}
	if s.ranges == nil {
		s.ranges = make([]pageRange, 128)
	}
	s.argument = scanArgument{
		size:         uint64(unsafe.Sizeof(s.argument)),
		start:        address(memory),
		end:          address(memory) + uint64(len(memory)),
		vector:       uint64(uintptr(unsafe.Pointer(&s.ranges[0]))),
		vectorLength: uint64(len(s.ranges)),
		maxPages:     uint64(maxResident / os.Getpagesize()),
		inverted:     pageIsFile,
		required:     pageIsFile,
		anyOf:        pageIsPresent | pageIsSwapped,
	}
	n, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), pagemapScan, uintptr(unsafe.Pointer(&s.argument)))
	if errno != 0 {
		return nil, false, errno
	}
	return s.ranges[:n], s.argument.walkEnd == s.argument.end, nil
}
