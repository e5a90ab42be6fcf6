package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

// A scanner reads JSON strictly, and allocates nothing for an ordinary value.
// encoding/json would let invalid UTF-8 and repeated keys through, and with
// those a tool could read another value than the one that was checked.
type scanner struct {
	data     []byte
	at       int
	depth    int
	maxDepth int
	err      error

	doubt  bool // the rules alone cannot accept the value
	budget cost // for patterns; small, as a scan cannot be stopped
}

// scan checks the syntax of data, and reports whether it surely fits r.
func scan(data []byte, r *rule, maxDepth int) (fits bool, err error) {
	s := scanner{data: data, maxDepth: maxDepth, budget: 10*pollEvery + 50*cost(len(data))}
	s.value(r)
	if s.next(); s.at < len(data) {
		s.unexpected("nothing after the value")
	}
	return !s.doubt, s.err
}

// next skips white space and returns the byte after it, or 0 at the end.
func (s *scanner) next() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// skip passes the byte at hand if it is c.
func (s *scanner) skip(c byte) bool {
	if s.at < len(s.data) && s.data[s.at] == c {
		s.at++
		return true
	}
	return false
}

func (s *scanner) token(c byte) bool {
	s.next()
	return s.skip(c)
}

func (s *scanner) value(r *rule) {
	c := s.next()
	if s.doubt {
		r = nil
	} else if r != nil && r.anyOf != nil {
		r = r.choose(c)
	}
	var fits bool
	switch {
	case c == '"':
		quoted, escaped := s.string()
		fits = r == nil || s.err == nil && r.takesString(quoted, escaped, &s.budget)
	case c == '-' || '0' <= c && c <= '9':
		literal, whole := s.number()
		fits = r == nil || s.err == nil && r.takesNumber(literal, whole)
	case c == '{':
		fits = s.object(r)
	case c == '[':
		fits = s.array(r)
	case s.word("true") || s.word("false"):
		fits = r == nil || r.types&booleanType != 0
	case s.word("null"):
		fits = r == nil || r.types&nullType != 0
	default:
		s.unexpected("a value")
	}
	s.doubt = s.doubt || !fits
}

func (s *scanner) word(w string) bool {
	if rest := s.data[s.at:]; len(rest) < len(w) || string(rest[:len(w)]) != w {
		return false
	}
	s.at += len(w)
	return true
}

// open passes a bracket, and reports whether anything comes before the closing one.
func (s *scanner) open(closing byte) bool {
	if s.depth == s.maxDepth {
		s.stop(fmt.Errorf("%w at %s: the limit is %d levels", ErrTooDeep, s.position(), s.maxDepth))
		return false
	}
	if s.at++; s.token(closing) {
		return false
	}
	s.depth++
	return true
}

// more passes what follows an element, and reports whether another one comes.
func (s *scanner) more(closing byte) bool {
	if s.token(',') {
		return true
	}
	if !s.skip(closing) {
		s.unexpected(fmt.Sprintf("',' or %q", closing))
	}
	s.depth--
	return false
}

func (s *scanner) array(r *rule) (fits bool) {
	var items *rule
	if r != nil {
		items = r.items
	}
	count := 0
	for more := s.open(']'); more; more = s.more(']') {
		s.value(items)
		count++
	}
	return r == nil || r.types&arrayType != 0 && r.itemCount.has(count)
}

func (s *scanner) object(r *rule) (fits bool) {
	var keys keySet
	required := 0
	for more := s.open('}'); more; more = s.more('}') {
		if s.next() != '"' {
			s.unexpected("a key in double quotes")
			return false
		}
		start := s.at
		quoted, escaped := s.string()
		if s.err != nil {
			return false
		}
		key := unquote(quoted, escaped)
		if !keys.add(key) {
			s.at = start
			s.malformed("the key " + quote(string(key)) + " appears twice")
		}
		if !s.token(':') {
			s.unexpected("':'")
		}
		p := r.property(key)
		if s.value(p.rule); p.required {
			required++
		}
	}
	return r == nil || r.types&objectType != 0 && required == r.required && r.propertyCount.has(keys.count)
}

// A keySet compares the keys of a small object in place, and hashes the rest.
type keySet struct {
	count int
	few   [16][]byte
	many  map[string]struct{}
}

func (k *keySet) add(key []byte) (isNew bool) {
	for _, earlier := range k.few[:min(k.count, len(k.few))] {
		if bytes.Equal(earlier, key) {
			return false
		}
	}
	if k.count++; k.count <= len(k.few) {
		k.few[k.count-1] = key
		return true
	}
	if k.many == nil {
		k.many = map[string]struct{}{}
	}
	k.many[string(key)] = struct{}{}
	return len(k.few)+len(k.many) == k.count
}

// plain marks the bytes that stand for themselves in a string.
var plain = func() (table [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

func (s *scanner) string() (quoted []byte, escaped bool) {
	start := s.at
	for s.at++; s.err == nil; {
		data, at := s.data, s.at
		for at < len(data) && plain[data[at]] {
			at++
		}
		switch s.at = at; {
		case s.skip('"'):
			return data[start:s.at], escaped
		case s.skip('\\'):
			escaped = true
			s.escape()
		case at == len(data):
			s.unexpected("the string's closing quote")
		case data[at] < ' ':
			s.malformed(fmt.Sprintf("a control character in a string must be escaped, as in \\n or \\u%04x", data[at]))
		default:
			r, size := utf8.DecodeRune(data[at:])
			if r == utf8.RuneError && size == 1 {
				s.malformed(fmt.Sprintf("the byte %#x is not valid UTF-8", data[at]))
			} else {
				s.at += size
			}
		}
	}
	return nil, false
}

func (s *scanner) escape() {
	if !s.skip('u') {
		if !s.skipOneOf(`n"\/bfrt`) {
			s.unexpected(`one of " \ / b f n r t u after a backslash`)
		}
		return
	}
	for range 4 {
		if !s.skipOneOf("0123456789abcdefABCDEF") {
			s.unexpected(`four hex digits after \u`)
		}
	}
}

func (s *scanner) skipOneOf(set string) bool {
	for i := range len(set) {
		if s.skip(set[i]) {
			return true
		}
	}
	return false
}

// unquote returns the text of a well-formed string.
func unquote(quoted []byte, escaped bool) []byte {
	if !escaped {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // it has been scanned
	return []byte(text)
}

// number reports too whether the literal has neither fraction nor exponent.
func (s *scanner) number() (literal []byte, whole bool) {
	start := s.at
	if s.skip('-'); !s.skip('0') {
		s.digits()
	}
	wholeEnd := s.at
	if s.skip('.') {
		s.digits()
	}
	if s.skipOneOf("eE") {
		s.skipOneOf("+-")
		s.digits()
	}
	return s.data[start:s.at], s.at == wholeEnd
}

func (s *scanner) digits() {
	start := s.at
	for s.at < len(s.data) && '0' <= s.data[s.at] && s.data[s.at] <= '9' {
		s.at++
	}
	if s.at == start {
		s.unexpected("a digit")
	}
}

func (s *scanner) unexpected(want string) {
	if s.err != nil {
		return
	}
	found := "the end"
	if rest := s.data[s.at:]; len(rest) > 0 {
		found = quote(string(rest[:min(len(rest), 16)]))
	}
	s.malformed("expected " + want + ", found " + found)
}

func (s *scanner) malformed(problem string) {
	s.stop(fmt.Errorf("not valid JSON at %s: %s", s.position(), problem))
}

// stop keeps the first error, and leaves nothing to read, which ends every loop.
func (s *scanner) stop(err error) {
	if s.err == nil {
		s.err = err
	}
	s.at = len(s.data)
}

func (s *scanner) position() string {
	before := s.data[:s.at]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", bytes.Count(before, []byte{'\n'})+1, utf8.RuneCount(line)+1)
}
