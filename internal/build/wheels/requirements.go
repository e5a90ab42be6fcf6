package wheels

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/toolhost/toolhost/internal/yamlfile"
)

const maxRequirements = 1000

// A requirement is one package at one version. Nothing else of the file reaches
// pip, whose options and URLs could make it run code or use another index.
type requirement struct {
	pin    string // NAME==VERSION, with any extras
	marker string
	hashes []string
}

var (
	comment = regexp.MustCompile(`(^|\s)#.*`)
	hash    = regexp.MustCompile(`\s--hash(?:=|\s+)(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})\b`)
	pin     = regexp.MustCompile(`^([A-Za-z0-9][\w.-]*)\s*(\[[\w., -]*\])?\s*==\s*([0-9][\w.!+-]*)\s*(?:;([\w\s.'"()<>=!~*,+-]+))?$`)
	// pip takes a word with one of these endings for a file to build.
	archive = regexp.MustCompile(`(?i)\.(zip|whl|tar|t[bgxl]z|gz|bz2|xz|lz|lzma)$`)
)

func (r requirement) String() string {
	return r.pin + " --hash=" + strings.Join(r.hashes, " --hash=") + "\n"
}

func parseRequirements(file string, data []byte) (list []requirement, err error) {
	if data, err = yamlfile.Decode(file, data); err != nil {
		return nil, err
	}
	var joined strings.Builder
	number, start := 0, 1
	for line := range strings.Lines(string(data) + "\n\n") {
		number++
		text, continues := strings.CutSuffix(strings.TrimSpace(comment.ReplaceAllString(line, "")), `\`)
		if joined.WriteString(" " + text); continues {
			continue
		}
		if text = strings.TrimSpace(joined.String()); text != "" {
			r, fault := parseRequirement(text)
			if list = append(list, r); len(list) > maxRequirements {
				fault = fmt.Sprintf("is past the ceiling of %d packages", maxRequirements)
			}
			if fault != "" {
				return nil, &yamlfile.Error{Path: file, Line: start, Message: fmt.Sprintf("%.60q %s", text, fault)}
			}
		}
		joined.Reset()
		start = number + 1
	}
	return list, nil
}

func parseRequirement(text string) (r requirement, fault string) {
	for _, match := range hash.FindAllStringSubmatch(text, -1) {
		r.hashes = append(r.hashes, match[1])
	}
	parts := pin.FindStringSubmatch(strings.TrimSpace(hash.ReplaceAllString(text, "")))
	switch {
	case strings.HasPrefix(text, "-"):
		return r, "is an option, and the file may list only packages; choose an index in pip's own settings, such as PIP_INDEX_URL"
	case parts == nil || archive.MatchString(parts[3]):
		return r, "is not NAME==VERSION --hash=sha256:HASH; `pip-compile --generate-hashes` writes that form"
	case r.hashes == nil:
		return r, "has no --hash=sha256:HASH; `pip-compile --generate-hashes` adds them"
	}
	r.pin, r.marker = parts[1]+strings.ReplaceAll(parts[2], " ", "")+"=="+parts[3], strings.TrimSpace(parts[4])
	return r, ""
}
