// Package nearest suggests the name that a misspelt one was meant to be.
package nearest

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxLength bounds the work that an absurd name can ask for.
const maxLength = 128

// Name returns the candidate most like name, if one is close enough to be what was meant.
func Name(name string, candidates []string) (string, bool) {
	if name == "" || len(name) > maxLength {
		return "", false
	}
	name = strings.ToLower(name)
	best, bestDistance := "", maxLength
	for _, candidate := range candidates {
		folded := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(name, folded)
		isTypo := distance <= max(2, len(folded)/3) && distance < max(len(name), len(folded))
		isPart := min(len(name), len(folded)) >= 3 && (strings.Contains(folded, name) || strings.Contains(name, folded))
		if (isTypo || isPart) && (distance < bestDistance || distance == bestDistance && candidate < best) {
			best, bestDistance = candidate, distance
		}
	}
	return best, best != ""
}

// Hint returns `did you mean "x"?`, or else lists the candidates, which should be few.
func Hint(name string, candidates []string) string {
	if meant, ok := Name(name, candidates); ok {
		return fmt.Sprintf("did you mean %q?", meant)
	}
	return "use one of " + strings.Join(candidates, ", ")
}
