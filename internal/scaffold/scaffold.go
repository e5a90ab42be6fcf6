// Package scaffold writes a new tool's folder. The folder has its own copy of
// the SDK, so it needs no checkout and no published package.
package scaffold

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/toolhost/toolhost/manifests"
	wasmsdk "github.com/toolhost/toolhost/wasm-sdk"
)

// A file that ends in .tmpl is a template. Those at the top are for every language.
//
//go:embed all:templates
var templates embed.FS

type language struct {
	name    string
	aliases []string
	// sdk is a folder of wasm-sdk, and into is where its files go.
	sdk, into string
	// only, if set, is the one file of the SDK that a tool needs.
	only string
}

var languages = []language{
	{name: "go", aliases: []string{"golang"}, sdk: "tool", into: "sdk/wasm-sdk/tool"},
	{name: "rust", aliases: []string{"rs"}, sdk: "rust", into: "sdk"},
	{name: "c", sdk: "c", into: "sdk"},
	{name: "js", aliases: []string{"javascript"}, sdk: "js", only: "toolhost.d.ts"},
	{name: "ts", aliases: []string{"typescript"}, sdk: "js", only: "toolhost.d.ts"},
	{name: "python", aliases: []string{"py"}, sdk: "python"},
}

// Languages returns the names that [Files] takes.
func Languages() (names []string) {
	for _, l := range languages {
		names = append(names, l.name)
	}
	return names
}

// Files returns a new tool's files, by their paths in its folder.
func Files(name, lang string) (map[string][]byte, error) {
	if !manifests.ValidName(name) {
		return nil, fmt.Errorf("%q cannot be a tool's name; use 1 to 48 letters, digits, - and _", name)
	}
	i := slices.IndexFunc(languages, func(l language) bool {
		return l.name == strings.ToLower(lang) || slices.Contains(l.aliases, strings.ToLower(lang))
	})
	if i < 0 {
		return nil, fmt.Errorf("there is no language %q; choose one of %s", lang, strings.Join(Languages(), ", "))
	}
	l, files := languages[i], map[string][]byte{}
	for file, data := range wasmsdk.Files(l.sdk) {
		if l.only == "" || file == l.only {
			files[path.Join(l.into, file)] = data
		}
	}
	values := struct{ Name, Language string }{name, l.name}
	err := fs.WalkDir(templates, "templates", func(source string, entry fs.DirEntry, err error) error {
		file, own := strings.CutPrefix(source, "templates/"+l.name+"/")
		if err != nil || entry.IsDir() || !own && path.Dir(source) != "templates" {
			return err
		}
		data, err := templates.ReadFile(source)
		file, isTemplate := strings.CutSuffix(strings.TrimPrefix(file, "templates/"), ".tmpl")
		if isTemplate {
			var filled bytes.Buffer
			err = errors.Join(err, template.Must(template.New(file).Parse(string(data))).Execute(&filled, values))
			data = filled.Bytes()
		}
		files[file] = data
		return err
	})
	return files, err
}

// Write puts files in dir, and makes it if need be. It replaces nothing, and after a failure leaves none of them.
func Write(dir string, files map[string][]byte) (err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != ".git" && e.Name() != ".DS_Store" }) {
		return fmt.Errorf("%s: %w and is not empty; choose another name", dir, fs.ErrExist)
	}
	var written []string
	defer func() {
		if err != nil {
			for _, file := range written {
				for os.Remove(file) == nil && filepath.Dir(file) != filepath.Clean(dir) {
					file = filepath.Dir(file)
				}
			}
		}
	}()
	for name, data := range files {
		name = filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err != nil {
			return err
		}
		written = append(written, name)
		_, err = file.Write(data)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
