// Package installtest lets a test depend on what `toolhost setup` installs.
package installtest

import (
	"errors"
	"os"
	"runtime"

	"github.com/toolhost/toolhost/internal/install"
)

// Check says why sandboxes cannot be tested on this machine, or returns nil.
func Check() error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("sandboxes need Linux and root")
	}
	_, err := install.Dir("").Programs()
	return err
}

type skipper = interface {
	Skip(args ...any)
	Fatal(args ...any)
}

// Require skips the test where [Check] fails. With CI=true it fails the test instead.
func Require(t skipper) { require(t, Check()) }

func require(t skipper, err error) {
	if err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
}
