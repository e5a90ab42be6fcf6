package tool

import (
	"bytes"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// A flat codec is a short cut for the commonest input and result: a struct of
// strings, integers and booleans. In Wasm, encoding/json costs several times
// what a small handler does. The short cut gives the same result or gives up,
// and then encoding/json does the work and words any error.
type flat []flatField

type flatField struct {
	key       string // with its quotes
	kind      reflect.Kind
	offset    uintptr
	omitEmpty bool
}

// flatOf returns nil for a type that is not flat.
func flatOf(t reflect.Type) (codec flat) {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	if t.Kind() != reflect.Struct || hasOwnCodec(t) {
		return nil
	}
	for _, visible := range planOf(t).fields {
		f := t.Field(visible.index)
		name, option, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" {
			name = f.Name
		}
		field := flatField{key: `"` + name + `"`, kind: f.Type.Kind(), offset: f.Offset, omitEmpty: option != ""}
		if field.kind == reflect.Int && f.Type.Size() == 8 {
			field.kind = reflect.Int64
		}
		if field.kind != reflect.String && field.kind != reflect.Int64 && field.kind != reflect.Bool ||
			f.Anonymous || reflect.PointerTo(f.Type).NumMethod() > 0 ||
			option != "" && option != "omitempty" && option != "omitzero" ||
			strings.Trim(name, plain) != "" || codec.match([]byte(field.key)) != nil {
			return nil
		}
		codec = append(codec, field)
	}
	return codec
}

// match returns the field whose key starts text.
func (c flat) match(text []byte) *flatField {
	for i := range c {
		if key := c[i].key; len(text) >= len(key) && string(text[:len(key)]) == key {
			return &c[i]
		}
	}
	return nil
}

// decode fills the struct at p, whose strings may then share memory with text.
// If it gives up, the struct is partly filled.
func (c flat) decode(text []byte, p unsafe.Pointer) bool {
	text, ok := punctuation(text, '{')
	for ok {
		f := c.match(text)
		if f == nil {
			return false
		}
		if text, ok = punctuation(text[len(f.key):], ':'); !ok {
			return false
		}
		switch at := unsafe.Add(p, f.offset); f.kind {
		case reflect.String:
			*(*string)(at), text, ok = readString(text)
		case reflect.Int64:
			*(*int64)(at), text, ok = readInt(text)
		default:
			if text, *(*bool)(at) = bytes.CutPrefix(text, []byte("true")); !*(*bool)(at) {
				text, ok = bytes.CutPrefix(text, []byte("false"))
			}
		}
		if rest, end := punctuation(text, '}'); !ok || end {
			return ok && len(rest) == 0
		}
		text, ok = punctuation(text, ',')
	}
	return false
}

// punctuation passes one character and the white space around it.
func punctuation(text []byte, want byte) (rest []byte, found bool) {
	for i, c := range text {
		if c == want && !found {
			found = true
		} else if c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return text[i:], found
		}
	}
	return nil, found
}

func readInt(text []byte) (n int64, rest []byte, ok bool) {
	const safeDigits = 18
	text, negative := bytes.CutPrefix(text, []byte("-"))
	i := 0
	for ; i < len(text) && i < safeDigits && '0' <= text[i] && text[i] <= '9'; i++ {
		n = 10*n + int64(text[i]-'0')
	}
	if negative {
		n = -n
	}
	return n, text[i:], i == 1 || i > 1 && text[0] != '0'
}

// The characters that have a short escape, and the letters that stand for them.
const (
	escapable     = "\"\\\n\r\t"
	escapeLetters = `"\nrt`
)

// plainRun returns how much of s needs no escape, and whether that is all ASCII.
func plainRun(s string) (length int, ascii bool) {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	var all uint64
	// Eight bytes at a time: a subtraction sets the high bit of a byte that is below a space, or has been made zero.
	for start := unsafe.Pointer(unsafe.StringData(s)); length+8 <= len(s); length += 8 {
		w := *(*uint64)(unsafe.Add(start, length))
		if ((w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&^w&highBits != 0 {
			break
		}
		all |= w
	}
	for ; length < len(s) && s[length] >= ' ' && s[length] != '"' && s[length] != '\\'; length++ {
		all |= uint64(s[length])
	}
	return length, all&highBits == 0
}

func readString(text []byte) (value string, rest []byte, ok bool) {
	if len(text) == 0 || text[0] != '"' {
		return "", nil, false
	}
	var unescaped []byte
	for text = text[1:]; ; {
		n, ascii := plainRun(asString(text))
		switch run := text[:n]; {
		case n == len(text) || !ascii && !utf8.Valid(run):
			return "", nil, false
		case text[n] == '"' && unescaped == nil:
			return asString(run), text[n+1:], true
		case text[n] == '"':
			return asString(append(unescaped, run...)), text[n+1:], true
		case text[n] != '\\' || n+1 == len(text):
			return "", nil, false
		}
		escape := strings.IndexByte(escapeLetters, text[n+1])
		if escape < 0 {
			return "", nil, false
		}
		unescaped, text = append(append(unescaped, text[:n]...), escapable[escape]), text[n+2:]
	}
}

func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// encode appends the struct at p, as a [json.Encoder] that leaves HTML alone would write it.
func (c flat) encode(text []byte, p unsafe.Pointer) (_ []byte, ok bool) {
	text = append(text, '{')
	opened := len(text)
	for i := range c {
		f, before, empty := &c[i], len(text), false
		if before > opened {
			text = append(text, ',')
		}
		text = append(append(text, f.key...), ':')
		switch at := unsafe.Add(p, f.offset); f.kind {
		case reflect.String:
			if text, ok = appendString(text, *(*string)(at)); !ok {
				return nil, false
			}
			empty = *(*string)(at) == ""
		case reflect.Int64:
			text, empty = strconv.AppendInt(text, *(*int64)(at), 10), *(*int64)(at) == 0
		default:
			text, empty = strconv.AppendBool(text, *(*bool)(at)), !*(*bool)(at)
		}
		if empty && f.omitEmpty {
			text = text[:before]
		}
	}
	return append(text, '}', '\n'), true
}

func appendString(text []byte, s string) (_ []byte, ok bool) {
	for text = append(text, '"'); ; {
		n, ascii := plainRun(s)
		if run := s[:n]; !ascii && (!utf8.ValidString(run) || strings.Contains(run, "\u2028") || strings.Contains(run, "\u2029")) {
			return nil, false
		}
		if text = append(text, s[:n]...); n == len(s) {
			return append(text, '"'), true
		}
		escape := strings.IndexByte(escapable, s[n])
		if escape < 0 {
			return nil, false
		}
		text, s = append(text, '\\', escapeLetters[escape]), s[n+1:]
	}
}
