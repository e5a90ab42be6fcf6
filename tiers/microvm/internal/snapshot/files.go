//go:build linux

// Package snapshot keeps snapshots in an installation, each under the digest of all that it depends on.
package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const pageSize = 4 << 10

var zeros [pageSize]byte

// Copy fills an empty file from another, and leaves a hole for each page of zeros. Most of a guest's memory is that.
func Copy(to, from *os.File) error {
	size, err := eachRun(from, func(offset int64, data []byte) error {
		_, err := to.WriteAt(data, offset)
		return err
	})
	return errors.Join(err, to.Truncate(size))
}

// checksum finds damage, and is the same whether zeros are holes or not. Ownership keeps out forgery.
func checksum(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	var where [8]byte
	size, err := eachRun(file, func(offset int64, data []byte) error {
		for at := 0; at < len(data); at += pageSize {
			binary.LittleEndian.PutUint64(where[:], uint64(offset)+uint64(at))
			sum.Write(where[:])
			sum.Write(data[at:min(at+pageSize, len(data))])
		}
		return nil
	})
	return fmt.Sprintf("%d bytes, crc32c %x", size, sum.Sum(nil)), err
}

// eachRun visits the runs of a file's pages that are not all zeros, and returns its size.
func eachRun(file *os.File, visit func(offset int64, data []byte) error) (size int64, err error) {
	buffer := make([]byte, 64*pageSize)
	for offset := int64(0); ; {
		if offset, err = file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return file.Seek(0, io.SeekEnd)
		} else if err != nil {
			return 0, err
		}
		offset &^= pageSize - 1
		n, err := file.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		blank := func(at int) bool {
			page := buffer[at:min(at+pageSize, n)]
			return bytes.Equal(page, zeros[:len(page)])
		}
		for start := 0; start < n; start += pageSize {
			end := start
			for end < n && !blank(end) {
				end += pageSize
			}
			if end > start {
				if err := visit(offset+int64(start), buffer[start:min(end, n)]); err != nil {
					return 0, err
				}
			}
			start = end
		}
		offset += int64(len(buffer))
	}
}
