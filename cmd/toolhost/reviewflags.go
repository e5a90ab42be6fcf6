package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/lockfile"
	"github.com/toolhost/toolhost/internal/placement"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/review"
	"github.com/toolhost/toolhost/internal/toolfolder"
)

// ruleFlags name the two files that decide where tools run.
type ruleFlags struct {
	lock, policy fileName
}

// A fileName is a flag that cannot be empty, so that an unset shell variable never reads as "no policy".
type fileName string

func (f *fileName) String() string { return string(*f) }
func (f *fileName) Type() string   { return "string" }

func (f *fileName) Set(name string) error {
	if name == "" || *f != "" {
		return errors.New("name one file, once")
	}
	*f = fileName(name)
	return nil
}

func (f *ruleFlags) registerLock(flags *pflag.FlagSet) {
	flags.Var(&f.lock, "lock", "the lock `FILE` (default DIR's tools.lock)")
}

func (f *ruleFlags) register(flags *pflag.FlagSet) {
	f.registerLock(flags)
	flags.Var(&f.policy, "policy", "the operator's policy `FILE`")
}

func (f *ruleFlags) lockPath(dir string) string {
	if f.lock != "" {
		return string(f.lock)
	}
	return lockfile.Locate(dir)
}

// paths returns the files whose change calls for a reload.
func (f *ruleFlags) paths(dir string) []string { return []string{f.lockPath(dir), string(f.policy)} }

// readRules reads the policy and the lock. Only a lock that nobody named may be missing.
func (f *ruleFlags) readRules(dir string) (rules placement.Rules, err error) {
	if rules.Policy, err = policy.Read(string(f.policy)); err != nil {
		return rules, usageError(err)
	}
	read := lockfile.ReadOrEmpty
	if f.lock != "" {
		read = lockfile.Read
	}
	rules.Lock, err = read(f.lockPath(dir))
	return rules, usageError(err)
}

// survey reads the tools in dir, or only those named, and warns of a lock among them that does not count.
func (f *ruleFlags) survey(cmd *cobra.Command, dir string, p *policy.Policy, only []string) (*review.Survey, error) {
	s, err := review.Read(dir, p.Ceilings.Reader())
	if err == nil {
		err = s.Only(only)
	}
	if err != nil {
		return nil, usageError(err)
	}
	path := f.lockPath(dir)
	if f.lock == "" {
		s.Root = filepath.Dir(path)
	}
	for _, t := range s.Tools {
		if own := filepath.Join(t.Folder, toolfolder.LockName); f.lock == "" && own != path && !lockfile.IsAbsent(own) {
			fmt.Fprintln(cmd.ErrOrStderr(), plaintext.Line(fmt.Sprintf("%s does not count here; %s does", own, path)))
		}
	}
	return s, nil
}
