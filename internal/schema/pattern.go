package schema

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxPatternBytes = 4 << 10
	// maxPatternMemory bounds all of a schema's compiled patterns together.
	maxPatternMemory = 16 << 20
)

// A pattern is a regular expression that pays for each match.
type pattern struct {
	*regexp.Regexp
	source       string
	instructions int
	meter        *meter
}

func (p *pattern) String() string { return p.source }

// cost follows the worst case, in which every instruction sees every byte.
func (p *pattern) cost(length int) cost { return 100 + 2*cost(length+1)*cost(p.instructions) }

func (p *pattern) MatchString(text string) bool {
	c := p.cost(len(text))
	if p.meter.charge(c); c < pollEvery {
		return p.Regexp.MatchString(text)
	}
	return p.MatchReader(&pollingReader{text: strings.NewReader(text), meter: p.meter})
}

// A pollingReader lets the meter stop one long match.
type pollingReader struct {
	text  *strings.Reader
	meter *meter
	count int
}

func (r *pollingReader) ReadRune() (rune, int, error) {
	if r.count++; r.count%256 == 0 {
		r.meter.poll()
	}
	return r.text.ReadRune()
}

// escapes matches each escape, so as to find ECMAScript's \uXXXX, which Go spells otherwise.
var escapes = regexp.MustCompile(`(?s)\\(?:u[0-9a-fA-F]{4}|.)`)

func (v *validator) compilePattern(source string) (jsonschema.Regexp, error) {
	if p, ok := v.patterns[source]; ok {
		return p, nil
	}
	if len(source) > maxPatternBytes {
		return nil, fmt.Errorf("a pattern may have at most %d bytes", maxPatternBytes)
	}
	tooLarge := errors.New("the schema's patterns are too large together; use minLength and maxLength in place of counted repeats")
	if v.patternMemory > maxPatternMemory {
		return nil, tooLarge
	}
	translated := escapes.ReplaceAllStringFunc(source, func(escape string) string {
		if len(escape) == len(`\uXXXX`) {
			return `\x{` + escape[2:] + `}`
		}
		return escape
	})
	parsed, err := syntax.Parse(translated, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w (patterns are RE2, with no lookaround or backreferences)", err)
	}
	instructions, runes := measure(parsed)
	if v.patternMemory += 64*instructions + 4*runes; v.patternMemory > maxPatternMemory {
		return nil, tooLarge
	}
	compiled, err := regexp.Compile(translated)
	if err != nil {
		return nil, err
	}
	v.patterns[source] = &pattern{Regexp: compiled, source: source, instructions: instructions, meter: &v.meter}
	return v.patterns[source], nil
}

// measure estimates a program's size, and that of its character tables, without making it.
func measure(re *syntax.Regexp) (instructions, runes int) {
	instructions, runes = 1, len(re.Rune)
	if re.Op == syntax.OpLiteral {
		instructions = len(re.Rune)
	}
	for _, sub := range re.Sub {
		i, r := measure(sub)
		instructions, runes = instructions+i, runes+r
	}
	if re.Op == syntax.OpRepeat {
		times := max(re.Min, re.Max, 1)
		return instructions * times, runes * times
	}
	return instructions, runes
}
