package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/internal/schema"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/tiers"
)

// checkInputSize refuses, before any parsing, an input that cannot be within the ceilings.
func (h *Host) checkInputSize(t *tool, size int) error {
	switch excess := int64(size - h.config.MaxInput); {
	case excess <= 0:
		return nil
	case len(t.Files.In) == 0:
		return h.inputTooLarge(size)
	case excess/2 > h.config.MaxFiles: // base64 takes less room than this, and so does most text
		return h.filesTooLarge("the input's")
	default:
		return nil
	}
}

func (h *Host) inputTooLarge(size int) error {
	return tiers.Errorf(tiers.TooLarge, "the input is %d bytes and the ceiling is %s; send less", size, units.Size(int64(h.config.MaxInput)))
}

func (h *Host) filesTooLarge(whose string) error {
	return tiers.Errorf(tiers.TooLarge, "%s files are over the ceiling of %s for a call; use smaller ones", whose, units.Size(h.config.MaxFiles))
}

// checkInput returns the input as the tool sees it, with a path in place of each file.
func (h *Host) checkInput(ctx context.Context, t *tool, req *Request) ([]byte, []tiers.File, error) {
	input, checked := req.Input, req.Input
	var taken takenFiles
	if len(t.Files.In) > 0 {
		var anyJSON *schema.Schema
		err := anyJSON.Check(input, h.config.MaxDepth)
		if err == nil {
			taken, err = takeFiles(input, t.Files.In, h.fileFetcher(ctx, t, req))
		}
		switch unfetched, _ := errors.AsType[*tiers.Error](err); {
		case unfetched != nil:
			return nil, nil, unfetched
		case err != nil:
			return nil, nil, invalidInput(t, err)
		case sizeOf(taken.files) > h.config.MaxFiles:
			return nil, nil, h.filesTooLarge("the input's")
		case len(taken.outline) > h.config.MaxInput:
			return nil, nil, h.inputTooLarge(len(taken.outline))
		}
		input, checked = taken.input, taken.outline
	}
	if err := t.input.CheckUntil(ctx, req.Deadline, checked, h.config.MaxDepth); wasStopped(err) {
		return nil, nil, notStarted(err, t.Name)
	} else if err != nil {
		return nil, nil, invalidInput(t, err)
	}
	return input, taken.files, nil
}

func invalidInput(t *tool, cause error) error {
	return tiers.Errorf(codeFor(cause, tiers.InvalidInput), "the input to %q is refused: %v", t.Name, cause)
}

// takenFiles is an input taken apart.
type takenFiles struct {
	files []tiers.File
	// input has a path for each file, and outline an empty file, which is quick to check.
	input, outline []byte
}

func takeFiles(input []byte, properties []string, fetch jsonfile.Fetcher) (takenFiles, error) {
	var taken takenFiles
	var seen []string
	rest := 0
	for m := range jsonobject.Members(input) {
		// Some decoders ignore case, and some take the last of two. Neither may hand the tool a path of the caller's choosing.
		i := slices.IndexFunc(properties, func(name string) bool { return strings.EqualFold(name, m.Name) })
		switch {
		case i < 0:
			continue
		case !slices.Contains(properties, m.Name):
			return taken, fmt.Errorf("%q must be spelled %q", m.Name, properties[i])
		case slices.Contains(seen, m.Name):
			return taken, fmt.Errorf("it has %q twice", m.Name)
		}
		seen = append(seen, m.Name)
		file, err := fetch.Decode(m.Value)
		if err != nil {
			return taken, fmt.Errorf("%q must be a file: %w", m.Name, err)
		}
		taken.outline = jsonfile.Append(append(taken.outline, input[rest:m.Start]...), tiers.File{Name: file.Name})
		file.Name = freeName(file.Name, taken.files)
		taken.input = append(append(taken.input, input[rest:m.Start]...), jsonobject.Quote("/in/"+file.Name)...)
		taken.files, rest = append(taken.files, file), m.End
	}
	taken.input, taken.outline = append(taken.input, input[rest:]...), append(taken.outline, input[rest:]...)
	return taken, nil
}

// freeName puts a file in a numbered folder if its name is taken, as when two versions of one file are compared.
func freeName(name string, files []tiers.File) string {
	free := name
	clashes := func(f tiers.File) bool {
		return strings.HasPrefix(f.Name+"/", free+"/") || strings.HasPrefix(free, f.Name+"/")
	}
	for n := 2; slices.ContainsFunc(files, clashes); n++ {
		free = strconv.Itoa(n) + "/" + name
	}
	return free
}

// attachFiles adds what a tool left in /out to its result.
func (h *Host) attachFiles(ctx context.Context, t *tool, req *Request, result []byte, files []tiers.File) ([]byte, error) {
	size := sizeOf(files)
	if size > h.config.MaxFiles {
		return nil, h.filesTooLarge("the result's")
	}
	if wrapsResult(t.OutputSchema) || !jsonobject.Is(result) {
		result = jsonobject.Set(emptyObject, "result", bytes.TrimSpace(result))
	} else if jsonobject.Get(result, "files") != nil {
		return nil, tiers.Errorf(tiers.InvalidOutput,
			`the output of %q has "files", which is where the contents of /out go; give it another name`, t.Name)
	}
	list := append(make([]byte, 0, size+size/3+256), '[')
	for i, file := range slices.SortedFunc(slices.Values(files), func(a, b tiers.File) int { return strings.Compare(a.Name, b.Name) }) {
		if err := jsonfile.CheckName(file.Name); err != nil {
			return nil, tiers.Errorf(tiers.InvalidOutput, "tool %q left a file in /out that cannot be returned: %v", t.Name, err)
		}
		if i > 0 {
			list = append(list, ',')
		}
		list = appendFile(ctx, list, req, file)
	}
	return jsonobject.Set(result, "files", append(list, ']')), nil
}

func sizeOf(files []tiers.File) (size int64) {
	for _, file := range files {
		size += int64(len(file.Data))
	}
	return size
}
