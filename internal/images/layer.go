package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/toolhost/toolhost/internal/imageref"
)

// addLayer applies a tar archive, plain or compressed, over what the tree holds.
func (t *tree) addLayer(archive io.Reader) error {
	t.layer++
	return t.readArchive(archive, t.add)
}

// readArchive visits each entry, then reads on to the end: that is where a
// checksum or a digest is checked.
func (t *tree) readArchive(archive io.Reader, visit imageref.Visitor) error {
	buffered := bufio.NewReaderSize(archive, 64<<10)
	plain, err := decompress(buffered)
	if err != nil {
		return err
	}
	defer plain.Close()
	// Headers and padding write nothing, so they need a bound of their own.
	limited := &io.LimitedReader{R: plain, N: 2*t.maxSize + 1<<20}
	err = eachEntry(tar.NewReader(limited), visit)
	if err == nil {
		_, err = io.Copy(io.Discard, limited)
	}
	if limited.N == 0 {
		return t.tooLarge()
	}
	return err
}

func eachEntry(entries *tar.Reader, visit imageref.Visitor) error {
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("not a whole tar archive (plain, gzip or zstd): %w", err)
		}
		if err := visit(entry, entries); err != nil {
			return err
		}
	}
}

func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	magic, err := r.Peek(4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(r)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(128<<20), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	default:
		return io.NopCloser(r), nil
	}
}
