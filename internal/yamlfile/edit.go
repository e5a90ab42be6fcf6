package yamlfile

import (
	"bytes"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Set returns a file with a top-level key set to a mapping of "key: value"
// fields. It keeps the comments and the line ends, and returns UTF-8.
func Set(path string, data []byte, key string, fields ...string) ([]byte, error) {
	text, err := Text(path, data)
	if err != nil {
		return nil, err
	}
	block := key + ":\n  " + strings.Join(fields, "\n  ") + "\n"
	edited := append(bytes.Clone(text), block...)
	if !bytes.HasSuffix(text, []byte("\n")) {
		edited = slices.Insert(edited, len(text), '\n')
	}
	// Appending changes no other line, but suits only a plain mapping without the key.
	if root, err := Parse(path, edited); err != nil || !root.Get(key).IsMapping() || root.Err() != nil {
		if edited, err = rewrite(text, key, block); err != nil {
			return nil, &Error{Path: path, Message: "cannot set " + key + ": " + err.Error()}
		}
		if _, err := Parse(path, edited); err != nil {
			return nil, &Error{Path: path, Message: "cannot set " + key + " without breaking an alias; set it by hand"}
		}
	}
	if bytes.Contains(data, []byte("\r")) {
		edited = bytes.ReplaceAll(edited, []byte("\n"), []byte("\r\n"))
	}
	return edited, nil
}

func rewrite(text []byte, key, block string) ([]byte, error) {
	var document, addition yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	if err := yaml.Unmarshal([]byte(block), &addition); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 {
		return []byte(block), nil
	}
	root, pair := document.Content[0], addition.Content[0].Content
	at := 0
	for at < len(root.Content) && root.Content[at].Value != key {
		at += 2
	}
	if at >= len(root.Content) {
		root.Content = append(root.Content, pair...)
	} else {
		root.Content[at].LineComment += root.Content[at+1].LineComment
		root.Content[at+1] = pair[1]
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := encoder.Encode(&document)
	return out.Bytes(), err
}
