package sandbox

import (
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/outcome"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// checkInputFiles refuses a call's files before it costs a sandbox.
func checkInputFiles(m *manifests.Manifest, files []tiers.File, maxBytes int64) error {
	if len(files) == 0 {
		return nil
	}
	if m.Grants.Filesystem == manifests.NoFilesystem {
		return tiers.Errorf(tiers.Denied, "tool %q has no filesystem grant, so it cannot be sent files; name them under files.in in its manifest", m.Name)
	}
	if len(files) > wire.MaxFiles {
		return tiers.Errorf(tiers.TooLarge, "a call can bring %d files, and this one has %d; send an archive", wire.MaxFiles, len(files))
	}
	seen, total := tree{}, int64(0)
	for _, file := range files {
		if err := seen.add(file.Name); err != nil {
			return tiers.Errorf(tiers.InvalidInput, "%v", err)
		}
		total += int64(len(file.Data))
	}
	if total > maxBytes {
		return tiers.Errorf(tiers.TooLarge, "a call can bring %s of files, and this one has %s; send less", units.Size(maxBytes), units.Size(total))
	}
	return nil
}

// spaceFor is the memory that files take in a sandbox.
func spaceFor(files []tiers.File) (bytes int64) {
	for _, file := range files {
		bytes += int64(len(file.Data)) + pageSize*int64(2+strings.Count(file.Name, "/"))
	}
	return bytes
}

// receiveFiles reads what the tool left in /out, once the list has passed every check.
func (s *session) receiveFiles(list []wire.File, maxBytes int64) ([]tiers.File, error) {
	m := s.manifest
	if len(list) > 0 && !m.Files.Out && !s.compile {
		return nil, fmt.Errorf("%w: files from a tool that returns none", wire.ErrProtocol)
	}
	if len(list) > wire.MaxFiles {
		return nil, tiers.Errorf(tiers.OutputLimit, "tool %q left more than %d files in /out; put them in an archive", m.Name, wire.MaxFiles)
	}
	seen, total := tree{}, int64(0)
	for _, file := range list {
		if err := seen.add(file.Name); err != nil {
			return nil, tiers.Errorf(tiers.InvalidOutput, "tool %q left a file in /out that cannot be returned: %v", m.Name, err)
		}
		switch {
		case file.Size < 0:
			return nil, fmt.Errorf("%w: a file of %d bytes", wire.ErrProtocol, file.Size)
		case file.Size > wire.ScratchSize(m.Limits.Scratch)-total && !s.compile: // holes and hard links count in full
			return nil, outcome.OutOfScratch(m)
		case file.Size > maxBytes-total:
			return nil, tiers.Errorf(tiers.OutputLimit, "tool %q left more than %s of files in /out, the most that a call can return", m.Name, units.Size(maxBytes))
		}
		total += file.Size
	}
	var files []tiers.File
	for _, file := range list {
		data := make([]byte, file.Size)
		if _, err := io.ReadFull(s.conn.Control, data); err != nil {
			return nil, err
		}
		files = append(files, tiers.File{Name: file.Name, Data: data})
	}
	return files, nil
}

// A tree is a set of paths that can all exist together beneath one folder. True marks a file.
type tree map[string]bool

const maxDepth = 32

func (t tree) add(name string) error {
	if len(name) > wire.MaxNameSize || strings.Count(name, "/") >= maxDepth {
		return fmt.Errorf("the file name %.80q is longer than %d bytes or deeper than %d folders", name, wire.MaxNameSize, maxDepth)
	}
	if !fs.ValidPath(name) || name == "." || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == '\\' }) {
		return fmt.Errorf("the file name %.80q is not a relative path such as data/a.csv, without dot segments, backslashes or control characters", name)
	}
	if _, taken := t[name]; taken {
		return fmt.Errorf("the file name %.80q is used twice", name)
	}
	for part := name; part != "."; part = path.Dir(part) {
		if len(path.Base(part)) > 255 {
			return fmt.Errorf("the file name %.80q has a part longer than 255 bytes", name)
		}
		if t[part] {
			return fmt.Errorf("%.80q names both a file and a folder", part)
		}
		t[part] = part == name
	}
	return nil
}
