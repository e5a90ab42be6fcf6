// Package jsonobject reads and changes single members of a JSON object, and
// leaves every other byte as it was: numbers, escapes, order and spacing.
// Its input must be well-formed JSON.
package jsonobject

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
)

const space = " \t\r\n"

// A Member is a name and its value, which is object[Start:End].
type Member struct {
	Name       string
	Value      []byte
	Start, End int
}

// Is reports whether a value is an object.
func Is(value []byte) bool { return bytes.HasPrefix(bytes.TrimLeft(value, space), []byte("{")) }

// Members yields an object's members in order. Any other value has none.
func Members(object []byte) iter.Seq[Member] {
	return func(yield func(Member) bool) {
		if !Is(object) {
			return
		}
		for at := skip(object, 0, space+"{"); at < len(object) && object[at] == '"'; {
			var m Member
			nameEnd := endOfString(object, at)
			if json.Unmarshal(object[at:nameEnd], &m.Name) != nil {
				return
			}
			m.Start = skip(object, nameEnd, space+":")
			m.End = endOfValue(object, m.Start)
			if m.Value = object[m.Start:m.End:m.End]; !yield(m) {
				return
			}
			at = skip(object, m.End, space+",")
		}
	}
}

// Get returns the value of the first member with that name, or nil.
func Get(object []byte, name string) []byte {
	for m := range Members(object) {
		if m.Name == name {
			return m.Value
		}
	}
	return nil
}

// Set returns a copy of an object in which the first member with that name, or a new last one, has the value.
func Set(object []byte, name string, value []byte) []byte {
	at, comma := bytes.IndexByte(object, '{')+1, ""
	for m := range Members(object) {
		if m.Name == name {
			return slices.Concat(object[:m.Start], value, object[m.End:])
		}
		at, comma = m.End, ","
	}
	return slices.Concat(object[:at], []byte(comma), Quote(name), []byte(":"), value, object[at:])
}

// Quote returns text as a JSON string. It does not escape markup, which would grow sixfold.
func Quote(text string) []byte {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return bytes.TrimSuffix(quoted.Bytes(), []byte("\n"))
}

func skip(data []byte, at int, these string) int {
	return len(data) - len(bytes.TrimLeft(data[at:], these))
}

func endOfString(data []byte, at int) int {
	for {
		next := bytes.IndexByte(data[at+1:], '"')
		if next < 0 {
			return len(data)
		}
		at += 1 + next
		if backslashes := at - len(bytes.TrimRight(data[:at], `\`)); backslashes%2 == 0 {
			return at + 1
		}
	}
}

func endOfValue(data []byte, at int) int {
	for depth := 0; at < len(data); at++ {
		switch data[at] {
		case '"':
			at = endOfString(data, at) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return at
			}
		case ',', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return at
			}
		}
	}
	return at
}
