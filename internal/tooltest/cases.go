// Package tooltest runs the cases in a tool's tests.yaml.
package tooltest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/internal/yamlfile"
	"github.com/toolhost/toolhost/tiers"
)

const (
	format  = 1
	maxSize = 8 << 20
)

// ErrNoCases means that a tool's folder has no tests.yaml.
var ErrNoCases = errors.New("no " + toolfolder.TestsName)

// A Case is one call, and what must come of it.
type Case struct {
	Name string
	// Place is the file and line that it is on.
	Place string

	input            []byte
	output, includes []byte // nil if not given
	code             tiers.Code
	message          string
	log              []string
	replies          []reply
}

// Read returns the cases in a tool's folder.
func Read(folder string) ([]Case, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	name := filepath.Join(folder, toolfolder.TestsName)
	data, err := yamlfile.ReadFile(root.OpenFile, toolfolder.TestsName, maxSize)
	if errors.Is(err, fs.ErrNotExist) {
		for _, slip := range []string{"tests.yml", "test.yaml", "test.yml"} {
			if _, err := root.Stat(slip); err == nil {
				return nil, fmt.Errorf("%s: rename it %s", filepath.Join(folder, slip), toolfolder.TestsName)
			}
		}
		return nil, ErrNoCases
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, yamlfile.Cause(err))
	}
	room := int64(jsonfile.DefaultCeiling)
	return parse(name, data, func(name string) ([]byte, error) {
		data, err := yamlfile.ReadFile(root.OpenFile, name, room)
		room -= int64(len(data))
		return data, err
	})
}

// A fileReader reads a file in the tool's folder, and none outside it.
type fileReader func(name string) ([]byte, error)

func (read fileReader) at(v yamlfile.Value) tiers.File {
	name := path.Clean(strings.ReplaceAll(v.Required("name a file in the tool's folder").String(), `\`, "/"))
	if v.Err() != nil {
		return tiers.File{}
	}
	data, err := read(name)
	if err != nil {
		v.Failf("cannot read %.80q: %v; name a file in the tool's folder", name, yamlfile.Cause(err))
	}
	return tiers.File{Name: path.Base(name), Data: data}
}

func parse(name string, data []byte, read fileReader) ([]Case, error) {
	root, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	root.Format(format)
	list := root.Fields("toolhost", "cases")["cases"]
	var cases []Case
	lines := map[string]int{}
	for i, v := range list.List() {
		c := parseCase(v, read)
		c.Name, c.Place = cmp.Or(c.Name, fmt.Sprint("case ", i+1)), fmt.Sprintf("%s:%d", name, v.Line())
		if line, taken := lines[c.Name]; taken {
			v.Failf("the name %.60q is already on line %d; give each case its own", c.Name, line)
		}
		lines[c.Name], cases = v.Line(), append(cases, c)
	}
	if len(cases) == 0 {
		list.Failf("there are none; add one such as {name: two words, input: {text: a b}, includes: {words: 2}}")
	}
	return cases, root.Err()
}

var codes = []string{
	string(tiers.InvalidInput), string(tiers.ToolError), string(tiers.Crashed), string(tiers.InvalidOutput), string(tiers.Denied),
	string(tiers.TooLarge), string(tiers.Timeout), string(tiers.FuelExhausted), string(tiers.MemoryLimit),
	string(tiers.OutputLimit), string(tiers.ProcessLimit), string(tiers.DiskLimit),
}

func parseCase(v yamlfile.Value, read fileReader) Case {
	f := v.Required("give the case a name and an input").Fields("name", "input", "files", "output", "includes", "error", "log", "http")
	c := Case{Name: f["name"].String(), input: []byte("{}")}
	if f["input"].IsSet() {
		c.input = f["input"].JSON()
	}
	for _, entry := range f["files"].Entries() {
		if !jsonobject.Is(c.input) || jsonobject.Get(c.input, entry.Key) != nil {
			entry.Failf("the input must be a mapping that does not have this key")
			break
		}
		c.input = jsonobject.Set(c.input, entry.Key, jsonfile.Append(nil, read.at(entry.Value)))
	}
	// A key with nothing after it must not read as a check that was made.
	for _, key := range []string{"includes", "error", "log"} {
		if f[key].IsBlank() {
			f[key].Failf("it is empty; say what to expect, or remove it")
		}
	}
	if f["output"].IsSet() || f["output"].IsBlank() {
		c.output = f["output"].JSON()
	}
	if f["includes"].IsSet() {
		c.includes = f["includes"].JSON()
	}
	if code := f["error"]; code.IsSet() {
		if code.IsMapping() {
			parts := code.Fields("code", "message")
			code, c.message = parts["code"].Required("name the error's code, such as tool_error"), parts["message"].String()
		}
		c.code = tiers.Code(codes[code.Choice(codes...)])
	}
	if c.output != nil && c.includes != nil || c.code != "" && (c.output != nil || c.includes != nil) {
		v.Failf("give only one of output, includes and error")
	}
	for _, text := range f["log"].List() {
		c.log = append(c.log, text.String())
	}
	for _, item := range f["http"].List() {
		c.replies = append(c.replies, parseReply(item, read))
	}
	return c
}
