package main

import (
	"cmp"
	"encoding/json"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/privilege"
	"github.com/toolhost/toolhost/internal/toolfolder"
	"github.com/toolhost/toolhost/manifests"
)

// A lending is what a worker tells its driver process while it is still root, and
// so can be believed: whom it will become, and what it must then be able to read.
type lending struct {
	Account *privilege.Account
	Homes   []string // the folders that it writes
	Dir     string
	Lock    fileName
	Files   []string
}

func (*lending) Type() string            { return "json" }
func (l *lending) Set(text string) error { return json.Unmarshal([]byte(text), l) }

func (l *lending) String() string {
	text, _ := json.Marshal(l)
	return string(text)
}

func newLending(flags *pflag.FlagSet, account *privilege.Account, home, dir string, rules *ruleFlags, n *natsFlags) *lending {
	l := &lending{Account: account, Homes: []string{home}, Dir: dir, Lock: rules.lock}
	candidates := append(contextFiles(n), os.Getenv("SSL_CERT_FILE"))
	// Help that speaks of a file marks the flag as naming one, so a new flag needs nothing here.
	namesFile := func(help string) bool { return strings.Contains(strings.ToLower(help), "file") }
	flags.Visit(func(flag *pflag.Flag) {
		if namesFile(flag.Usage) {
			candidates = append(candidates, flag.Value.String())
		}
	})
	for _, s := range n.settings() {
		if *s.value == "" && namesFile(s.help) {
			candidates = append(candidates, os.Getenv(s.env))
		}
	}
	l.Files = slices.DeleteFunc(candidates, func(path string) bool { return !isFile(path) }) // the others may be secrets themselves
	return l
}

// contextFiles returns the nats CLI context that will be used, and the files that it names.
func contextFiles(n *natsFlags) (files []string) {
	var home string
	if root, err := user.Current(); err == nil { // the answer is kept, so the context is still root's afterwards
		home = root.HomeDir
	}
	dir := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "nats")
	name := contextName(cmp.Or(n.context, os.Getenv("NATS_CONTEXT")))
	if name == "" {
		files = append(files, filepath.Join(dir, "context.txt"))
		selected, _ := os.ReadFile(files[0])
		name = strings.TrimSpace(string(selected))
	}
	if n.noContext = n.noContext || name == ""; n.noContext {
		return nil
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, "context", name+".json")
	}
	var named struct{ Creds, NKey, Cert, Key, CA string }
	text, _ := os.ReadFile(name)
	_ = json.Unmarshal(text, &named) // connecting reports it
	for _, path := range []string{name, named.Creds, named.NKey, named.Cert, named.Key, named.CA} {
		if rest, ok := strings.CutPrefix(path, "~"); ok {
			path = home + rest
		}
		files = append(files, path)
	}
	return files
}

// wanted is worked out afresh each time, as tools come and go and the policy changes.
func (l *lending) wanted(p *policy.Policy) privilege.Wanted {
	w := privilege.Wanted{Paths: slices.Concat(l.Files, p.Files())}
	if l.Dir == "" {
		return w
	}
	dir := toolfolder.Of(l.Dir)
	w.Trees, _ = manifests.Find(dir)
	w.Paths = append(w.Paths, dir, (&ruleFlags{lock: l.Lock}).lockPath(l.Dir))
	listed := map[string]bool{filepath.Clean(dir): true}
	for _, tool := range w.Trees {
		for parent := filepath.Dir(tool); tool != dir && !listed[parent]; parent = filepath.Dir(parent) {
			w.Paths, listed[parent] = append(w.Paths, parent), true
		}
	}
	return w
}
