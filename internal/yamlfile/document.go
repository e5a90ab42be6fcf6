// Package yamlfile reads YAML files strictly, with errors that give the file,
// the line and the mend. Manifests, the lock and the policy all go through it.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxDepth = 256
	// aliasAllowance is how many bytes aliases may add to a document.
	aliasAllowance = 1 << 20
)

// An Error is a fault in a file.
type Error struct {
	Path    string
	Line    int // from 1, or 0 if the fault has no line
	Message string
	// Err is the cause, if there is one.
	Err error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Path + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.Path, e.Line, e.Message)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// A document keeps the first fault found in it, so that readers check once, at the end.
type document struct {
	path string
	err  error
}

// Parse returns the root of a file's one document. An empty file's root is not set.
func Parse(path string, data []byte) (Value, error) {
	text, err := Text(path, data)
	if err != nil {
		return Value{}, err
	}
	root := Value{doc: &document{path: path}, line: 1}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var node yaml.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			return root, root.Err()
		} else if err != nil {
			return Value{}, syntaxError(path, text, err)
		}
		content := node.Content[0]
		if content.ShortTag() == "!!null" {
			continue
		}
		if root.IsSet() {
			return Value{}, &Error{Path: path, Line: node.Line, Message: "a second YAML document starts here; a file holds only one"}
		}
		budget := 3*len(text) + aliasAllowance
		if err := measure(path, content, 0, &budget); err != nil {
			return Value{}, err
		}
		root = root.child("", content, content.Line)
	}
}

// measure walks a document with its aliases expanded, so that no later walk can be long or endless.
func measure(path string, node *yaml.Node, depth int, budget *int) *Error {
	if *budget -= 1 + len(node.Value); *budget < 0 {
		return &Error{Path: path, Line: node.Line, Message: "aliases expand the file by more than 1 MiB; write the values out, or use $ref in a schema"}
	}
	if depth > maxDepth {
		return &Error{Path: path, Line: node.Line, Message: fmt.Sprintf("values nest deeper than the ceiling of %d, or an alias contains itself", maxDepth)}
	}
	if node.Kind == yaml.AliasNode {
		return measure(path, node.Alias, depth+1, budget)
	}
	if node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str" {
		return &Error{Path: path, Line: node.Line, Message: fmt.Sprintf("the tag %.40q is not supported; remove it, or quote text that starts with !", node.Tag)}
	}
	for _, child := range node.Content {
		if err := measure(path, child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}

var (
	syntaxMessage = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
	tabIndent     = regexp.MustCompile(`(?m)^ *\t`)
	// Text that is copied from a web page or a chat brings these with it.
	codeFence = regexp.MustCompile("(?m)^```")
	oddSpace  = regexp.MustCompile(`(?m)(^ *|^ *-|:)[\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}]`)
)

func syntaxError(path string, text []byte, err error) error {
	e := &Error{Path: path, Line: 1, Message: err.Error()}
	if match := syntaxMessage.FindStringSubmatch(e.Message); match != nil {
		line, _ := strconv.Atoi(match[1])
		e.Line, e.Message = max(line, 1), match[2]
	}
	hint := "check the indentation, brackets and quotes on this line and the next"
	lineOf := func(match []int) int { return 1 + bytes.Count(text[:match[0]], []byte("\n")) }
	if tab := tabIndent.FindIndex(text); tab != nil && (strings.Contains(e.Message, "tab") || strings.Contains(e.Message, "cannot start")) {
		e.Line, hint = lineOf(tab), "indent with spaces, not tabs"
	} else if fence := codeFence.FindIndex(text); fence != nil {
		e.Line, hint = lineOf(fence), "remove the lines of Markdown's code fence (```)"
	} else if space := oddSpace.FindIndex(text); space != nil {
		e.Line, hint = lineOf(space), "this line has a no-break or other special space; type an ordinary one in its place"
	} else if strings.Contains(e.Message, "mapping values") {
		hint = `check the indentation, and put quotes around text that contains ": "`
	}
	e.Message = fmt.Sprintf("not valid YAML: %.200s; %s", e.Message, hint)
	return e
}
