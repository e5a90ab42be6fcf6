// Package jsonfile is how a file travels in a call's JSON: {"name", and "text", "base64" or "ref"}.
package jsonfile

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/tiers"
)

// DefaultCeiling bounds the bytes of a call's files, in and out alike.
const DefaultCeiling = 256 << 20

// Schema describes a file.
const Schema = `{"type":"object","description":"A file: its name, and one of text, base64 and ref.","properties":{` +
	`"name":{"type":"string","description":"The file's name, such as data.csv."},` +
	`"text":{"type":"string","description":"The contents of a text file."},` +
	`"base64":{"type":"string","description":"The contents of any file, in base64."},` +
	`"ref":{"type":"string","description":"The ref of a stored file, as a result or an upload gave it."}},` +
	`"required":["name"],"minProperties":2,"maxProperties":2,"additionalProperties":false}`

const form = `a file is {"name": "data.csv", "text": "..."}, or has "base64" or "ref" in place of "text"`

// Decode reads a file from a well-formed JSON value, whose bytes it may share.
func Decode(value []byte) (tiers.File, error) { return Fetcher(nil).Decode(value) }

// A Fetcher returns the contents at a reference. A nil one has none.
type Fetcher func(ref string) ([]byte, error)

// Decode is [Decode] for a file that may be a reference.
func (fetch Fetcher) Decode(value []byte) (tiers.File, error) {
	var name, contents []byte
	var kind string
	for m := range jsonobject.Members(value) {
		into := &contents
		switch {
		case m.Name == "ref" && fetch == nil:
			return tiers.File{}, errors.New(`it has a "ref", but this host has no file store; send its contents as "text" or "base64"`)
		case m.Name == "name":
			into = &name
		case m.Name != "text" && m.Name != "base64" && m.Name != "ref":
			return tiers.File{}, fmt.Errorf("it has the member %.40q; %s", m.Name, form)
		case kind != "":
			return tiers.File{}, fmt.Errorf("it has both %q and %q; send one", kind, m.Name)
		default:
			kind = m.Name
		}
		var isString bool
		if *into, isString = unquote(m.Value); !isString {
			return tiers.File{}, fmt.Errorf("its %q is not a string", m.Name)
		}
	}
	if len(name) == 0 || kind == "" {
		return tiers.File{}, errors.New("it needs a name and contents; " + form)
	}
	if err := CheckName(string(name)); err != nil {
		return tiers.File{}, err
	}
	if kind == "text" {
		return tiers.File{Name: string(name), Data: contents}, nil
	}
	if kind == "ref" {
		data, err := fetch(string(contents))
		return tiers.File{Name: string(name), Data: data}, err
	}
	data, err := decodeBase64(contents)
	return tiers.File{Name: string(name), Data: data}, err
}

// unquote copies nothing where there is no escape, as in most base64.
func unquote(value []byte) ([]byte, bool) {
	if value[0] != '"' {
		return nil, false
	}
	if !bytes.Contains(value, []byte(`\`)) {
		return value[1 : len(value)-1], true
	}
	var text string
	err := json.Unmarshal(value, &text)
	return []byte(text), err == nil
}

// decodeBase64 takes either alphabet, with or without padding and line breaks.
func decodeBase64(text []byte) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if bytes.IndexByte(text, '-') >= 0 || bytes.IndexByte(text, '_') >= 0 {
		encoding = base64.RawURLEncoding
	}
	data, err := encoding.AppendDecode(nil, bytes.TrimRight(text, "=\r\n"))
	if err != nil {
		return nil, fmt.Errorf(`its "base64" is not base64 (%w); send plain text as "text"`, err)
	}
	return data, nil
}

// CheckName accepts a relative path that stays below its folder on every system.
func CheckName(name string) error {
	switch {
	case len(name) > 1024 || slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return len(part) > 255 }):
		return fmt.Errorf("the name %.40q... is too long; the most is 255 bytes for each part and 1024 in all", name)
	case !fs.ValidPath(name) || name == "." || strings.Contains(name, `\`) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("the name %.80q is not a plain relative path; use one such as data.csv or 2026/data.csv", name)
	}
	return nil
}

// Append adds a file's JSON to dst: as text if it is plain UTF-8, and else as base64.
func Append(dst []byte, file tiers.File) []byte {
	dst = append(append(dst, `{"name":`...), jsonobject.Quote(file.Name)...)
	// A control character would take six bytes.
	binary := bytes.ContainsFunc(file.Data, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' })
	if binary || !utf8.Valid(file.Data) {
		dst = slices.Grow(dst, base64.StdEncoding.EncodedLen(len(file.Data))+16)
		return append(base64.StdEncoding.AppendEncode(append(dst, `,"base64":"`...), file.Data), `"}`...)
	}
	return append(append(append(dst, `,"text":`...), jsonobject.Quote(string(file.Data))...), '}')
}

// AppendRef adds to dst the JSON of a file that is in a store.
func AppendRef(dst []byte, name, ref string) []byte {
	return fmt.Appendf(dst, `{"name":%s,"ref":%s}`, jsonobject.Quote(name), jsonobject.Quote(ref))
}
