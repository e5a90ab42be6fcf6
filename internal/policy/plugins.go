package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/toolhost/toolhost/internal/yamlfile"
)

const (
	maxSetting   = 1 << 20
	maxProcesses = 1024
)

// A Plugin is the operator's choices for one tool of the process tier.
type Plugin struct {
	// Processes is how many may run at once, or zero for the default.
	Processes int
	Settings  map[string]Setting
}

// A Setting is Text, or else a secret that is in the variable Env or at the absolute path File.
type Setting struct{ Text, Env, File string }

// Read returns the settings as they are now, and those of them that are secret.
func (p Plugin) Read() (settings map[string]string, secrets []string, _ error) {
	settings = map[string]string{}
	for name, s := range p.Settings {
		value, err := s.read()
		if err != nil {
			return nil, nil, fmt.Errorf("the policy's setting %q: %w", name, err)
		}
		if settings[name] = value; s.Env != "" || s.File != "" {
			secrets = append(secrets, value)
		}
	}
	return settings, secrets, nil
}

func (s Setting) read() (string, error) {
	value, source := os.Getenv(s.Env), "the worker's variable "+s.Env
	switch {
	case s.File != "":
		data, err := yamlfile.ReadFile(os.OpenFile, s.File, maxSetting)
		if err != nil {
			return "", fmt.Errorf("cannot read its file: %w", yamlfile.Cause(err))
		}
		value, source = strings.TrimRight(strings.TrimPrefix(string(data), "\uFEFF"), "\r\n"), "its file"
	case s.Env == "":
		return s.Text, nil
	}
	if value == "" {
		return "", fmt.Errorf("%s is empty; put the value there", source)
	}
	if !utf8.ValidString(value) {
		return "", fmt.Errorf("%s is not UTF-8 text; save it as that", source)
	}
	return value, nil
}

func parsePlugins(v yamlfile.Value, base string) (plugins map[string]Plugin) {
	for _, tool := range entries(v) {
		if plugins == nil {
			plugins = map[string]Plugin{}
		}
		f := fields(tool.Value, "processes", "settings")
		p := Plugin{Processes: int(min(f["processes"].Count(0), maxProcesses+1)), Settings: map[string]Setting{}}
		if p.Processes > maxProcesses {
			f["processes"].Failf("must be at most %d", maxProcesses)
		}
		for _, setting := range entries(f["settings"]) {
			p.Settings[name(setting.Value, setting.Key)] = parseSetting(setting.Value, base)
		}
		plugins[name(tool.Value, tool.Key)] = p
	}
	return plugins
}

func parseSetting(v yamlfile.Value, base string) Setting {
	if v.IsScalar() {
		return Setting{Text: v.String()}
	}
	f := fields(v, "env", "file")
	s := Setting{Env: f["env"].String(), File: f["file"].String()}
	if (s.Env == "") == (s.File == "") || strings.HasPrefix(s.File, "~") {
		v.Failf("give text, {env: NAME} or {file: PATH}, with a path that is absolute or from the policy's own folder")
	}
	if s.File != "" && !filepath.IsAbs(s.File) {
		s.File, _ = filepath.Abs(filepath.Join(base, s.File))
	}
	return s
}
