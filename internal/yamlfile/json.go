package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	jsonNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$`)
	yamlNumber = regexp.MustCompile(`^(?:\+|(-))?(\d*)(?:(\.\d+)|\.)?([eE][+-]?\d+)?$`)
	radixWhole = regexp.MustCompile(`^[+-]?0[xob]`)
)

// JSON returns the value as compact JSON, with keys in order and numbers digit for digit.
func (v Value) JSON() json.RawMessage {
	var out bytes.Buffer
	v.writeJSON(&out)
	return out.Bytes()
}

func (v Value) writeJSON(out *bytes.Buffer) {
	switch {
	case !v.IsSet():
		out.WriteString("null")
	case v.node.Kind == yaml.MappingNode:
		out.WriteByte('{')
		for i, entry := range v.Entries() {
			if i > 0 {
				out.WriteByte(',')
			}
			writeString(out, entry.Key)
			out.WriteByte(':')
			entry.writeJSON(out)
		}
		out.WriteByte('}')
	case v.node.Kind == yaml.SequenceNode:
		out.WriteByte('[')
		for i, item := range v.List() {
			if i > 0 {
				out.WriteByte(',')
			}
			item.writeJSON(out)
		}
		out.WriteByte(']')
	case v.node.Style == 0 && jsonNumber.MatchString(v.node.Value):
		out.WriteString(v.node.Value)
	case v.node.ShortTag() == "!!bool":
		out.WriteString(strings.ToLower(v.node.Value))
	case v.node.ShortTag() == "!!int" || v.node.ShortTag() == "!!float":
		out.WriteString(v.number())
	default:
		writeString(out, v.node.Value)
	}
}

// number respells what only YAML allows: 1_000, +1, .5, 0xff.
func (v Value) number() string {
	text := strings.ReplaceAll(v.node.Value, "_", "")
	if radixWhole.MatchString(text) {
		if whole, ok := new(big.Int).SetString(text, 0); ok {
			return whole.String()
		}
	}
	if parts := yamlNumber.FindStringSubmatch(text); parts != nil {
		if parts[2] == "" {
			parts[2] = "0"
		}
		if text = strings.Join(parts[1:], ""); jsonNumber.MatchString(text) {
			return text
		}
	}
	v.Failf("%.60q is not a JSON number; write it in decimal with no leading zero, or quote it as text", v.node.Value)
	return "null"
}

func writeString(out *bytes.Buffer, text string) {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	out.Truncate(out.Len() - 1)
}

// ParseJSON returns a JSON file compacted. Like [Parse], it refuses repeated keys and deep nesting.
func ParseJSON(path string, data []byte) (json.RawMessage, error) {
	text, err := Text(path, data)
	if err != nil {
		return nil, err
	}
	failAt := func(offset int64, message string) error {
		return &Error{Path: path, Line: 1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n")), Message: message}
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return nil, failAt(syntax.Offset, "not valid JSON: "+syntax.Error())
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := checkJSON(decoder, 0); err != nil {
		return nil, failAt(decoder.InputOffset(), err.Error())
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	return compact.Bytes(), err
}

func checkJSON(decoder *json.Decoder, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("values nest deeper than the ceiling of %d", maxDepth)
	}
	token, err := decoder.Token()
	opening, ok := token.(json.Delim)
	if !ok {
		return err
	}
	seen := map[json.Token]bool{}
	for decoder.More() {
		if opening == '{' {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			if seen[key] {
				return fmt.Errorf("the key %.60q is repeated; keep one of them", key)
			}
			seen[key] = true
		}
		if err := checkJSON(decoder, depth+1); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}
