package engine

import (
	"fmt"
	"regexp"
	"strings"
)

// maxFrameName bounds a name, which the module chooses.
const maxFrameName = 200

var (
	// Rust ends each name with a hash, and escapes its punctuation.
	rustHash    = regexp.MustCompile(`::h[0-9a-f]{16}$`)
	rustEscapes = strings.NewReplacer("$LT$", "<", "$GT$", ">", "$RF$", "&", "$LP$", "(", "$RP$", ")", "$C$", ",", "$u20$", " ",
		"$u5b$", "[", "$u5d$", "]", "$u7b$", "{", "$u7d$", "}", "::_$", "::$", "..", "::")
)

// Frames rewrites an engine's account of a stack, in which frame's first group
// matches each function's name, so that all engines' read alike.
func Frames(account string, frame *regexp.Regexp) string {
	lines, matches := []string{"stack, innermost first:"}, frame.FindAllStringSubmatch(account, -1)
	for i := 0; i < len(matches); {
		name, run := matches[i][1], 1
		for i++; i < len(matches) && matches[i][1] == name; i++ {
			run++
		}
		if plain := rustHash.ReplaceAllString(name, ""); plain != name {
			name = rustEscapes.Replace(rustEscapes.Replace(plain))
		}
		line := fmt.Sprintf("    at %.*s", maxFrameName, name)
		if run > 1 {
			line += " (repeated)"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
