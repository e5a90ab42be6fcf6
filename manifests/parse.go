package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/toolhost/toolhost/internal/lazyregexp"
	"github.com/toolhost/toolhost/internal/yamlfile"
)

const formatVersion = 1

var (
	namePattern    = lazyregexp.New(`^[A-Za-z0-9_-]{1,48}$`)
	versionPattern = lazyregexp.New(`^[A-Za-z0-9][A-Za-z0-9.+_-]{0,63}$`)
)

// parse reads a manifest's text. It gets a schema's file from readFile.
func parse(file string, data []byte, readFile func(name string) ([]byte, error)) (*Manifest, error) {
	root, err := yamlfile.Parse(file, data)
	if err != nil {
		return nil, err
	}
	root.Format(formatVersion)
	f := root.Fields("toolhost", "name", "version", "description", "run", "input_schema", "output_schema",
		"deterministic", "idempotent", "files", "trust", "grants", "limits", "budget", "tier")
	m := &Manifest{
		Path:          file,
		Name:          parseName(f["name"].Required(`add a line such as "name: wordcount"`)),
		Version:       f["version"].String(),
		Description:   strings.TrimSpace(f["description"].String()),
		Run:           parseRun(f["run"].Required(`add a line such as "run: {wasm: tool.wasm}"`)),
		InputSchema:   parseSchema(f["input_schema"], file, readFile),
		OutputSchema:  parseSchema(f["output_schema"], file, readFile),
		Deterministic: f["deterministic"].Bool(),
		Idempotent:    f["idempotent"].Bool(),
		Files:         parseFiles(f["files"]),
		Trust:         parseTrust(f["trust"]),
		Grants:        parseGrants(f["grants"]),
		Limits:        parseLimits(f["limits"]),
		Budget:        parseBudget(f["budget"]),
		Tier:          yamlfile.As(f["tier"], ParseTier, 0),
	}
	if m.Version != "" && !versionPattern().MatchString(m.Version) {
		f["version"].Failf("%.80q is not a version; use up to 64 letters, digits and . + _ -, such as 1.0.0", m.Version)
	}
	m.addImplied()
	m.checkContradictions(f)
	if err := root.Err(); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Manifest) addImplied() {
	if len(m.Files.In) > 0 || len(m.Grants.Mounts) > 0 {
		m.Grants.Filesystem = max(m.Grants.Filesystem, ReadOnly)
	}
	if m.Files.Out {
		m.Grants.Filesystem = Scratch
	}
	// A plugin reaches the network with no grant.
	if len(m.Grants.Egress) == 0 && m.Run.Plugin == "" {
		m.Idempotent = true
	}
}

func (m *Manifest) checkContradictions(f map[string]yamlfile.Value) {
	switch {
	case m.Deterministic && len(m.Grants.Egress) > 0:
		f["deterministic"].Failf("a tool with egress cannot be deterministic, as a server's answers change; remove this or grants.egress")
	case m.Deterministic && m.Run.Wasm == "":
		f["deterministic"].Failf("only a Wasm tool can be deterministic, as a native program sees the real clock; remove this")
	case m.Tier == Process && m.Run.Plugin == "":
		f["tier"].Failf("only run.plugin runs in the process tier, and a manifest cannot lower its tier; remove this")
	}
}

// ValidName reports whether a tool, a mount or a secret may have this name.
func ValidName(name string) bool { return namePattern().MatchString(name) }

func parseName(v yamlfile.Value) string {
	if !ValidName(v.String()) {
		v.Failf("%.80q is not a name; use 1 to 48 letters, digits, _ and -", v.String())
	}
	return v.String()
}

func parseRun(v yamlfile.Value) Run {
	if v.IsScalar() {
		v.Failf("say what kind of thing runs, as in {wasm: tool.wasm} or {command: [python3, main.py]}")
	}
	f := v.Fields("wasm", "command", "plugin", "image", "output")
	run := Run{
		Wasm:       yamlfile.As(f["wasm"], localPath, ""),
		Plugin:     yamlfile.As(f["plugin"], localPath, ""),
		Command:    parseCommand(f["command"]),
		Image:      strings.TrimSpace(f["image"].String()),
		TextOutput: f["output"].Choice("json", "text") == 1,
	}
	kinds := slices.DeleteFunc([]string{"wasm", "command", "plugin"}, func(kind string) bool { return !f[kind].IsSet() })
	switch {
	case len(kinds) == 0:
		v.Failf("give one of wasm, command and plugin")
	case len(kinds) > 1:
		f[kinds[1]].Failf("run.%s is also set; keep only one of wasm, command and plugin", kinds[0])
	case run.Command == nil && run.Image != "":
		f["image"].Failf("only run.command has an image; remove this")
	case run.Command != nil && run.Image == "":
		run.Image = "base"
	}
	return run
}

func parseCommand(v yamlfile.Value) (command []string) {
	if v.IsScalar() && strings.ContainsAny(v.String(), " \t\n") {
		v.Failf("no shell splits a command; write it as a list, such as [python3, main.py]")
	}
	for _, item := range v.List() {
		if item.IsBlank() || strings.ContainsRune(item.String(), 0) {
			item.Failf("an argument must be text with no NUL; put quotes around null and ~")
		}
		command = append(command, item.String())
	}
	if v.IsSet() && (len(command) == 0 || command[0] == "") {
		v.Failf("name a program, as in [python3, main.py]")
	}
	return command
}

// localPath cleans the name of a file in the tool's folder, with either kind of slash.
func localPath(name string) (string, error) {
	clean := path.Clean(strings.ReplaceAll(name, `\`, "/"))
	if clean == "." || strings.ContainsFunc(clean, func(r rune) bool { return r < ' ' }) {
		return "", fmt.Errorf("%.80q is not a file's name", name)
	}
	if path.IsAbs(clean) || clean == ".." || strings.HasPrefix(clean, "../") || strings.Contains(clean, ":") {
		return "", fmt.Errorf("%.80q leads outside the tool's folder; copy the file in, and give its path from there", name)
	}
	return clean, nil
}

func parseSchema(v yamlfile.Value, manifest string, readFile func(string) ([]byte, error)) json.RawMessage {
	if !v.IsSet() {
		return nil
	}
	schema := v.JSON()
	if schema[0] == '"' {
		var err error
		if schema, err = readSchema(v.String(), manifest, readFile); err != nil {
			v.Failf("%v", err)
			return nil
		}
	}
	if schema[0] != '{' && string(schema) != "true" && string(schema) != "false" {
		v.Failf("a schema is a mapping such as {type: object}, or the name of a JSON or YAML file that holds one")
	}
	return schema
}

// readSchema reads a schema that a manifest gives as text: JSON itself, or a file's name.
func readSchema(text, manifest string, readFile func(string) ([]byte, error)) (json.RawMessage, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return yamlfile.ParseJSON("its text", []byte(text))
	}
	name, err := localPath(text)
	if err != nil {
		return nil, err
	}
	data, err := readFile(name)
	if err != nil {
		return nil, errors.New(describeReadError(name, err, "manifest"))
	}
	file := beside(manifest, name)
	if strings.EqualFold(path.Ext(name), ".json") {
		return yamlfile.ParseJSON(file, data)
	}
	root, err := yamlfile.Parse(file, data)
	if err != nil {
		return nil, err
	}
	schema := root.JSON()
	return schema, root.Err()
}

func parseFiles(v yamlfile.Value) Files {
	f := v.Fields("in", "out")
	if most := 64; len(f["in"].List()) > most {
		f["in"].Failf("a tool takes at most %d files; take an archive instead", most)
	}
	return Files{Out: f["out"].Bool(), In: parseSet(f["in"], func(item yamlfile.Value) string {
		if item.String() == "" {
			item.Failf("name a property of the input")
		}
		return item.String()
	})}
}

func parseTrust(v yamlfile.Value) Trust {
	f := v.Fields("source", "runs_untrusted_code", "data")
	return Trust{
		ThirdParty:        f["source"].Choice("first-party", "third-party") == 1,
		RunsUntrustedCode: f["runs_untrusted_code"].Bool(),
		HighStakes:        f["data"].Choice("ordinary", "high-stakes") == 1,
		Answered:          f["source"].IsSet() || f["runs_untrusted_code"].IsSet() || f["data"].IsSet(),
	}
}

func parseBudget(v yamlfile.Value) Budget {
	f := v.Fields("latency", "cost")
	return Budget{Latency: f["latency"].Duration(0), LowCost: f["cost"].Choice("any", "low") == 1}
}

// parseSet reads a list whose order and repeats mean nothing.
func parseSet(v yamlfile.Value, parseItem func(yamlfile.Value) string) (set []string) {
	for _, item := range v.List() {
		set = append(set, parseItem(item))
	}
	slices.Sort(set)
	return slices.Compact(set)
}
