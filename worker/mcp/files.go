package mcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/tiers"
)

// firstWithAudio is the revision that added audio content.
const firstWithAudio = "2025-03-26"

// detachFiles turns a result's files into content, and leaves a summary of each. A model would read base64 as text.
func detachFiles(output []byte, callID, revision string) ([]byte, []sdk.Content) {
	type summary struct {
		Name     string `json:"name"`
		MIMEType string `json:"mime_type"`
		Size     int    `json:"size"`
	}
	var entries []json.RawMessage
	if json.Unmarshal(jsonobject.Get(output, "files"), &entries) != nil {
		return output, nil
	}
	var contents []sdk.Content
	for i, entry := range entries {
		file, err := jsonfile.Decode(entry)
		if err != nil {
			continue // it stays as the worker wrote it
		}
		kind, isText := typeOf(file)
		entries[i], _ = json.Marshal(summary{file.Name, kind, len(file.Data)}) // strings and a number always encode
		resource := &sdk.ResourceContents{URI: (&url.URL{Scheme: "toolhost", Host: callID, Path: "/" + file.Name}).String(), MIMEType: kind}
		var content sdk.Content = &sdk.EmbeddedResource{Resource: resource}
		switch {
		case kind == "image/png" || kind == "image/jpeg" || kind == "image/gif" || kind == "image/webp": // all that models take
			content = &sdk.ImageContent{Data: file.Data, MIMEType: kind}
		case strings.HasPrefix(kind, "audio/") && revision >= firstWithAudio:
			content = &sdk.AudioContent{Data: file.Data, MIMEType: kind}
		case len(file.Data) == 0:
			resource.Blob = []byte{} // empty text would be left out, and a resource must have one of the two
		case isText:
			resource.Text = string(file.Data)
		default:
			resource.Blob = file.Data
		}
		contents = append(contents, content)
	}
	summaries, err := json.Marshal(entries)
	if err != nil {
		return output, nil
	}
	return jsonobject.Set(output, "files", summaries), contents
}

// textTypes is our own table, as the system's differs between machines.
var textTypes = map[string]string{
	".csv": "text/csv", ".tsv": "text/tab-separated-values", ".json": "application/json", ".md": "text/markdown", ".html": "text/html",
	".svg": "image/svg+xml", ".xml": "application/xml", ".yaml": "application/yaml", ".yml": "application/yaml",
}

// typeOf goes by the bytes, as a model's API refuses the whole conversation for one image that is not what it claims.
func typeOf(file tiers.File) (kind string, isText bool) {
	kind, _, _ = strings.Cut(http.DetectContentType(file.Data), ";")
	control := func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' && r != '\x1b' }
	switch {
	case kind != "application/pdf" && utf8.Valid(file.Data) && !bytes.ContainsFunc(file.Data, control):
		return cmp.Or(textTypes[strings.ToLower(path.Ext(file.Name))], "text/plain"), true
	case kind == "audio/wave":
		return "audio/wav", false
	case strings.HasPrefix(kind, "text/"): // in an encoding that JSON cannot carry
		return "application/octet-stream", false
	default:
		return kind, false
	}
}
