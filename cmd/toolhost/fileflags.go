package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/tiers"
)

// fileFlags carry files between the disk and a call's JSON.
type fileFlags struct {
	in        []string
	out       string
	overwrite bool
	// fetch, if set, reads the result's files that are references.
	fetch jsonfile.Fetcher
}

func (f *fileFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.in, "file", nil, "send a file as a property of the input, given as `NAME=PATH`; may be repeated")
	flags.StringVar(&f.out, "out", "", "save the result's files in `DIR`, and print their paths in place of their contents")
	flags.BoolVar(&f.overwrite, "overwrite", false, "let --out replace files that are already there")
}

// A fileCeiling is the most that a call's files may hold, and what sets it.
type fileCeiling struct {
	bytes int64
	mend  string
}

// attach returns the input with each --file in it.
func (f *fileFlags) attach(cmd *cobra.Command, input []byte, ceiling fileCeiling) ([]byte, error) {
	if info, err := os.Stat(f.out); err == nil && !info.IsDir() {
		return nil, usageError(fmt.Errorf("--out %q is not a folder", f.out))
	}
	if len(f.in) == 0 {
		return input, nil
	}
	if input = bytes.TrimPrefix(input, []byte("\ufeff")); len(bytes.TrimSpace(input)) == 0 {
		input = []byte("{}")
	}
	if !json.Valid(input) || !jsonobject.Is(input) {
		return nil, tiers.Errorf(tiers.InvalidInput, "with --file, the input must be a well-formed JSON object")
	}
	room := ceiling.bytes
	for _, flag := range f.in {
		property, source, _ := strings.Cut(flag, "=")
		if property == "" || source == "" {
			return nil, usageError(fmt.Errorf("--file %q must be NAME=PATH, such as data=sales.csv", flag))
		}
		if jsonobject.Get(input, property) != nil {
			return nil, usageError(fmt.Errorf("--file %q: the input already has %q", flag, property))
		}
		source = expandHome(source)
		file := tiers.File{Name: filepath.Base(source)}
		if err := jsonfile.CheckName(file.Name); err != nil {
			return nil, usageError(fmt.Errorf("--file %q: %w", flag, err))
		}
		// A file that says it is too large is not read. A pipe has to be.
		info, err := os.Stat(source)
		if err == nil && info.Mode().IsRegular() && info.Size() > room {
			room -= info.Size()
		} else if file.Data, err = readInterruptibly(cmd, source, room+1); err != nil {
			return nil, err
		}
		if room -= int64(len(file.Data)); room < 0 {
			return nil, tiers.Errorf(tiers.TooLarge, "%q takes the call's files past %s; %s", source, units.Size(ceiling.bytes), ceiling.mend)
		}
		input = jsonobject.Set(input, property, jsonfile.Append(nil, file))
	}
	return input, nil
}

// expandHome does what a shell does not do after NAME=.
func expandHome(name string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(name, "~/") {
		return filepath.Join(home, name[1:])
	}
	return name
}

// save writes the result's files under --out, and returns the result with their
// paths. After an error it returns the result whole, so that nothing is lost.
func (f *fileFlags) save(result []byte) ([]byte, error) {
	if f.out == "" {
		return result, nil
	}
	list := jsonobject.Get(result, "files")
	if list == nil {
		return result, errors.New("--out: the result has no files; only a tool with files.out returns them")
	}
	saved, err := f.saveList(list)
	if err != nil {
		return result, fmt.Errorf("--out: %w; the files are in the printed result", err)
	}
	return jsonobject.Set(result, "files", saved), nil
}

func (f *fileFlags) saveList(list []byte) ([]byte, error) {
	var values []json.RawMessage
	if json.Unmarshal(list, &values) != nil {
		return nil, errors.New(`the result's "files" is not a list`)
	}
	if err := os.MkdirAll(f.out, 0o777); err != nil {
		return nil, err
	}
	// The names come from a tool, by way of a worker, and neither is trusted.
	root, err := os.OpenRoot(f.out)
	if err != nil {
		return nil, err
	}
	defer root.Close()

	var fresh []tiers.File
	var saved [][]byte
	for _, value := range values {
		file, err := f.fetch.Decode(value)
		if err != nil {
			return nil, fmt.Errorf("a file of the result is refused: %w", err)
		}
		target := filepath.Join(f.out, filepath.FromSlash(file.Name))
		switch _, err := root.Lstat(file.Name); {
		case errors.Is(err, fs.ErrNotExist) || err == nil && f.overwrite:
			fresh = append(fresh, file)
		case err != nil:
			return nil, err
		case !holds(root, file):
			return nil, fmt.Errorf("%q is already there, and differs (name another folder, or pass --overwrite)", target)
		}
		saved = append(saved, fmt.Appendf(nil, `{"name":%s,"path":%s,"bytes":%d}`,
			jsonobject.Quote(file.Name), jsonobject.Quote(target), len(file.Data)))
	}
	for _, file := range fresh {
		if err := f.write(root, file); err != nil {
			return nil, err
		}
	}
	return fmt.Appendf(nil, "[%s]", bytes.Join(saved, []byte(","))), nil
}

// holds reports whether a file is already there as it is, so that running a command again is no error.
func holds(root *os.Root, file tiers.File) bool {
	data, err := yamlfile.ReadFile(root.OpenFile, file.Name, int64(len(file.Data)))
	return err == nil && bytes.Equal(data, file.Data)
}

// write never writes through a link, and replaces a file only with a whole one.
func (f *fileFlags) write(root *os.Root, file tiers.File) error {
	if err := root.MkdirAll(path.Dir(file.Name), 0o777); err != nil {
		return err
	}
	name := file.Name
	if f.overwrite {
		name = path.Join(path.Dir(name), ".toolhost-"+rand.Text())
	}
	out, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = out.Write(file.Data)
	if err = errors.Join(err, out.Close()); err == nil && f.overwrite {
		err = root.Rename(name, file.Name)
	}
	if err != nil {
		_ = root.Remove(name)
	}
	return err
}
