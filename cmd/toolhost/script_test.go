package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/install/installtest"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"toolhost": main})
}

// TestScripts runs testdata/script/*.txtar. Besides testscript's own, a script has:
//
//	$REPO                   the root of this repository, which it must not change
//	exits N PROGRAM ARG...  like exec, but wants exit status N
//	needs-sandbox           skips the rest where sandboxes cannot run, or fails with CI=true
//	needs-qemu              the same for microVMs
//	[emulated]              a condition: the processor offers no virtualisation
func TestScripts(t *testing.T) {
	repo, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	shared := sharedCaches(t)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Cmds:                withReviewCommands(map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "needs-sandbox": needsSandbox, "needs-qemu": needsQEMU}),
		Condition: func(name string) (bool, error) {
			if name != "emulated" {
				return false, errors.New("there is no such condition")
			}
			cpus, _ := os.ReadFile("/proc/cpuinfo")
			return !strings.Contains(string(cpus), " vmx ") && !strings.Contains(string(cpus), " svm "), nil
		},
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, shared...)
			env.Values[testKey{}] = env.T()
			env.Setenv("REPO", repo)
			env.Setenv(install.EnvVar, install.Dir("").String())
			env.Setenv("HOME", filepath.Join(env.WorkDir, ".home"))
			return nil
		},
	})
}

// sharedCaches returns the variables that let scripts reuse downloaded modules and compiled code.
func sharedCaches(t *testing.T) []string {
	t.Helper()
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	vars := []string{"XDG_CACHE_HOME=" + cache}
	names := []string{"GOCACHE", "GOMODCACHE", "GOPATH", "GOPROXY", "GOSUMDB", "GONOSUMDB", "GOFLAGS", "GOTOOLCHAIN"}
	out, err := exec.Command("go", append([]string{"env"}, names...)...).Output()
	if err != nil {
		t.Fatalf("go env: %v", err)
	}
	for i, value := range strings.Split(string(out), "\n")[:len(names)] {
		vars = append(vars, names[i]+"="+value)
	}
	return vars
}

func needsSandbox(ts *testscript.TestScript, _ bool, _ []string) {
	installtest.Require(ts.Value(testKey{}).(testscript.T))
}

func needsQEMU(ts *testscript.TestScript, _ bool, _ []string) {
	installtest.RequireQEMU(ts.Value(testKey{}).(testscript.T))
}

// testKey is where a script keeps its test.
type testKey struct{}

func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits N PROGRAM ARG...")
	}
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	got := 0
	err = ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if got != want {
		ts.Fatalf("exit status %d, want %d", got, want)
	}
}
