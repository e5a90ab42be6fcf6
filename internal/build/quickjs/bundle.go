package quickjs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/evanw/esbuild/pkg/api"

	wasmsdk "github.com/toolhost/toolhost/wasm-sdk"
)

// The bundle reaches the runtime, which is loaded before it, through this global.
const (
	hook      = `globalThis[Symbol.for("toolhost")]`
	sdkModule = `export const { InvalidInput, HTTPError } = ` + hook
)

// A Script is a tool with all that it imports.
type Script struct {
	// Text defines the variable runtime, and loads the tool. It needs the variable native.
	Text []byte
	// HTTP means that the tool may call fetch. Otherwise its module does not import http_request.
	HTTP bool
}

// Bundle reads the file main in dir, and what it imports. It runs none of it.
func Bundle(dir, main string) (Script, error) {
	runtime, err := bundleRuntime()
	if err != nil {
		return Script{}, err
	}
	// The bundle holds paths relative to the real folder, so that it is the same from any other.
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return Script{}, err
	}
	options := api.BuildOptions{
		AbsWorkingDir: dir, Outfile: "tool.js", Bundle: true, Format: api.FormatESModule, Target: api.ES2024,
		Platform: api.PlatformBrowser, Define: map[string]string{"process.env.NODE_ENV": `"production"`},
		Sourcemap: api.SourceMapExternal, SourcesContent: api.SourcesContentExclude,
		Stdin: &api.StdinOptions{
			Contents: fmt.Sprintf("import tool from %q; %s.register(tool)", "./"+main, hook), ResolveDir: dir, Sourcefile: "toolhost",
		},
		Plugins: []api.Plugin{virtual(`^toolhost$`, func(string) string { return sdkModule })},
	}
	if _, err := os.Stat(filepath.Join(dir, "tsconfig.json")); err != nil {
		options.TsconfigRaw = "{}" // and not one from a folder above
	}
	result := api.Build(options)
	if len(result.Errors) > 0 {
		return Script{}, describe(result.Errors, main)
	}
	var text string
	var sourceMap struct {
		Sources  []string
		Mappings string
	}
	for _, file := range result.OutputFiles {
		switch filepath.Base(file.Path) {
		case "tool.js":
			text = string(file.Contents)
		case "tool.js.map":
			err = json.Unmarshal(file.Contents, &sourceMap)
		}
	}
	quoted, marshalErr := json.Marshal(map[string]any{"text": text, "sources": sourceMap.Sources, "lines": lineTable(sourceMap.Mappings)})
	return Script{
		Text: bytes.Join([][]byte{[]byte("const script = "), quoted, []byte(";\n"), runtime}, nil),
		HTTP: strings.Contains(text, "fetch"),
	}, errors.Join(err, marshalErr)
}

var bundleRuntime = sync.OnceValues(func() ([]byte, error) {
	files := wasmsdk.Files("js/runtime")
	result := api.Build(api.BuildOptions{
		EntryPoints: []string{"main"}, Bundle: true, Format: api.FormatIIFE, GlobalName: "runtime", Target: api.ES2024, TsconfigRaw: "{}",
		Plugins: []api.Plugin{virtual(`.`, func(name string) string { return string(files[name+".ts"]) })},
	})
	if len(result.Errors) > 0 {
		return nil, describe(result.Errors, "")
	}
	return result.OutputFiles[0].Contents, nil
})

// virtual serves the imports that match a pattern from memory.
func virtual(pattern string, contents func(name string) string) api.Plugin {
	return api.Plugin{Name: "toolhost", Setup: func(build api.PluginBuild) {
		build.OnResolve(api.OnResolveOptions{Filter: pattern}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
			return api.OnResolveResult{Path: path.Base(args.Path), Namespace: "sdk"}, nil
		})
		build.OnLoad(api.OnLoadOptions{Filter: `.`, Namespace: "sdk"}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
			return api.OnLoadResult{Contents: new(contents(args.Path)), Loader: api.LoaderTS}, nil
		})
	}}
}

func describe(messages []api.Message, main string) error {
	var lines []string
	for _, m := range messages {
		line := m.Text
		switch unresolved := strings.HasPrefix(line, "Could not resolve") && !strings.Contains(line, `".`); {
		case m.Location != nil && m.Location.File == "toolhost":
			lines = append(lines, main+":1: there is no default export; write `export default function (input) { ... }`")
			continue
		case unresolved && strings.Contains(fmt.Sprint(m.Notes), "built into node"):
			line += "; a tool runs on QuickJS, which has none of Node's modules"
		case unresolved:
			line += "; run `npm install` in the tool's folder"
		}
		if at := m.Location; at != nil {
			line = fmt.Sprintf("%s:%d:%d: %s", at.File, at.Line, at.Column+1, line)
		}
		lines = append(lines, line)
	}
	return errors.New(strings.Join(lines, "\n"))
}
