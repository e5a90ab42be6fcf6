package policy

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPluginSettings(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PLUGIN_TEST_TOKEN", "from-env")
	p, err := Parse(filepath.Join(dir, "policy.yaml"), []byte(
		"plugins: {db: {processes: 2, settings: {port: 5432, token: {env: PLUGIN_TEST_TOKEN}, url: {file: url.txt}}}}"))
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := p.Plugins["db"].Read(); err == nil || !strings.Contains(err.Error(), `"url"`) {
		t.Errorf("with no file: %v", err)
	}
	if err := os.WriteFile(filepath.Join(dir, "url.txt"), []byte("\uFEFFfrom file\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	settings, secrets, err := p.Plugins["db"].Read()
	slices.Sort(secrets)
	if !maps.Equal(settings, map[string]string{"port": "5432", "token": "from-env", "url": "from file"}) ||
		!slices.Equal(secrets, []string{"from file", "from-env"}) || p.Plugins["db"].Processes != 2 {
		t.Errorf("got %q, %q, %v", settings, secrets, err)
	}
	for _, bad := range []string{"{processes: 0}", "{processes: 5000}", "{setings: {}}", "{settings: {a: }}", "{settings: {a: {}}}",
		"{settings: {a: [1]}}", "{settings: {a: {env: A, file: b}}}", "{settings: {a: {file: ~/b}}}"} {
		if _, err := Parse("policy.yaml", []byte("plugins: {db: "+bad+"}")); err == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}
