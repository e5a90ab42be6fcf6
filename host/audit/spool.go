package audit

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
)

// A segment is a file of the spool: segmentHead, and then batches, each after its length and its CRC-32.
const (
	segmentHead   = "toolhost audit spool 1\n"
	segmentSuffix = ".spool"
	segmentSize   = 1 << 20
	frameHead     = 8
)

var errSpoolFull = errors.New("the stream is away, and the spool is full or switched off")

// A spool keeps batches on disk. Each process locks a numbered folder of its own, and at its start
// moves there whatever is in the unlocked ones. One goroutine may write while another drains.
type spool struct {
	dir    string // empty for no spool
	tag    string // starts each segment's name, and stands for its destination
	limit  int64
	lock   *flock.Flock
	logger *slog.Logger
	size   atomic.Int64

	mu       sync.Mutex
	segments []*segment // oldest first
	file     *os.File   // the last segment, while it is being written
}

type segment struct {
	path string
	size int64
	sent int // how many of its batches the sink has
}

func openSpool(config Config) (*spool, error) {
	s := &spool{logger: config.Logger}
	if config.Spool == "" {
		return s, nil
	}
	s.limit, s.tag = config.SpoolSize, fmt.Sprintf("%.4x-", sha256.Sum256([]byte(config.Destination)))
	for n := 0; s.lock == nil; n++ {
		s.dir = filepath.Join(config.Spool, strconv.Itoa(n))
		err := os.MkdirAll(s.dir, 0o700)
		if err == nil {
			s.lock, err = tryLock(s.dir)
		}
		if err != nil {
			return nil, err
		}
	}
	folders, err := os.ReadDir(config.Spool)
	for _, folder := range folders {
		if _, notNumber := strconv.Atoi(folder.Name()); notNumber == nil && folder.IsDir() {
			err = errors.Join(err, s.adopt(filepath.Join(config.Spool, folder.Name()), config.Destination == ""))
		}
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	// A segment that was moved into the folder before that was read is listed twice.
	slices.SortFunc(s.segments, func(a, b *segment) int { return strings.Compare(a.path, b.path) })
	s.segments = slices.CompactFunc(s.segments, func(a, b *segment) bool { return a.path == b.path })
	for _, segment := range s.segments {
		s.size.Add(segment.size)
	}
	return s, nil
}

// tryLock returns nil if another process has the folder.
func tryLock(dir string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); !locked {
		return nil, err
	}
	return lock, nil
}

func (s *spool) adopt(dir string, anyTag bool) error {
	if dir != s.dir {
		lock, err := tryLock(dir)
		if lock == nil {
			return err
		}
		defer lock.Close()
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	foreign := 0
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), segmentSuffix) {
			continue
		} else if !anyTag && !strings.HasPrefix(file.Name(), s.tag) {
			foreign++
			continue
		}
		info, err := file.Info()
		path := filepath.Join(s.dir, file.Name())
		if err == nil && dir != s.dir {
			err = os.Rename(filepath.Join(dir, file.Name()), path)
		}
		if err != nil {
			return err
		}
		s.segments = append(s.segments, &segment{path: path, size: info.Size()})
	}
	if foreign > 0 {
		s.logger.Info("leaving audit records that were spooled for another server or prefix", "spool", dir, "files", foreign)
	}
	return nil
}

func (s *spool) isFull() bool { return s.size.Load() >= s.limit }

// write returns once the disk has the batch. It does not mind the limit.
func (s *spool) write(packed []byte) error {
	if s.dir == "" {
		return errSpoolFull
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var frame []byte
	if s.file == nil {
		if err := s.begin(); err != nil {
			return err
		}
		frame = []byte(segmentHead)
	}
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(packed)))
	frame = binary.BigEndian.AppendUint32(frame, crc32.ChecksumIEEE(packed))
	written, err := s.file.Write(append(frame, packed...))
	if err == nil {
		err = s.file.Sync()
	}
	last := s.segments[len(s.segments)-1]
	last.size += int64(written)
	s.size.Add(int64(written))
	// Nothing may follow a batch that is cut short.
	if err != nil || last.size >= segmentSize {
		s.end()
	}
	if last.size == 0 && os.Remove(last.path) == nil { // or a full disk would fill with empty files
		s.segments = s.segments[:len(s.segments)-1]
	}
	return err
}

func (s *spool) begin() error {
	path := filepath.Join(s.dir, fmt.Sprintf("%s%016x-%.6s%s", s.tag, time.Now().UnixNano(), rand.Text(), segmentSuffix))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if dir, err := os.Open(s.dir); err == nil {
		_, _ = dir.Sync(), dir.Close() // not every system can sync a folder
	}
	s.file, s.segments = file, append(s.segments, &segment{path: path})
	return nil
}

func (s *spool) end() {
	if s.file != nil {
		_ = s.file.Close() // every write was synced
		s.file = nil
	}
}

// oldest returns a segment that will not grow, or nil.
func (s *spool) oldest() *segment {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.segments) <= 1 {
		s.end()
	}
	if len(s.segments) == 0 {
		return nil
	}
	return s.segments[0]
}

// drain sends every batch, oldest first, and stops at the first that fails.
func (s *spool) drain(send func(packed []byte) error) error {
	for segment := s.oldest(); segment != nil; segment = s.oldest() {
		data, err := os.ReadFile(segment.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		batches, whole := readSegment(data)
		for ; segment.sent < len(batches); segment.sent++ {
			if err := send(batches[segment.sent]); err != nil {
				return err
			}
		}
		switch {
		case err != nil:
			s.logger.Error("a file of the audit spool is gone", "file", segment.path)
		case whole:
			err = os.Remove(segment.path)
		default:
			s.logger.Warn("a file of the audit spool is cut short, damaged or of a later format; it is kept as .damaged",
				"file", segment.path, "batches_read", len(batches))
			err = os.Rename(segment.path, segment.path+".damaged")
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		s.mu.Lock()
		s.segments = s.segments[1:]
		s.size.Add(-segment.size)
		s.mu.Unlock()
	}
	return nil
}

// readSegment returns the batches up to any damage.
func readSegment(data []byte) (batches [][]byte, whole bool) {
	rest, ok := bytes.CutPrefix(data, []byte(segmentHead))
	for ok && len(rest) > frameHead {
		size, sum := int64(binary.BigEndian.Uint32(rest)), binary.BigEndian.Uint32(rest[4:])
		if size == 0 || size > int64(len(rest)-frameHead) || crc32.ChecksumIEEE(rest[frameHead:][:size]) != sum {
			break
		}
		batches, rest = append(batches, rest[frameHead:][:size]), rest[frameHead+size:]
	}
	return batches, len(rest) == 0
}

func (s *spool) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.end(); s.lock == nil {
		return nil
	}
	return s.lock.Close()
}
