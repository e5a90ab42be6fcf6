package setup

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/toolhost/toolhost/internal/imageref"
)

// A recipe makes a builtin image. Packages are unpacked but not configured,
// which is quick and leaves out all that only a package manager needs.
type recipe struct {
	name     string
	packages []string
	// links maps each path to its target, for those that packages' scripts would make.
	links map[string]string
	// commands run last, inside the image.
	commands [][]string
}

var (
	basePackages = []string{
		"bash", "busybox", "bzip2", "coreutils", "curl", "dash", "diffutils", "findutils", "grep", "gzip", "jq", "libc-bin",
		"mawk", "mount", "sed", "tar", "unzip", "util-linux", "xz-utils", "zip", "zstd",
	}
	ldconfig = []string{"/sbin/ldconfig"}
	// The image is read-only, so Python would otherwise compile each import on every call.
	compileall = []string{"/bin/sh", "-c", "python3 -m compileall -q -f --invalidation-mode=unchecked-hash /usr/lib/python3*"}

	recipes = []recipe{{
		name:     imageref.Base,
		packages: basePackages,
		links:    map[string]string{"usr/bin/awk": "mawk"},
		commands: [][]string{ldconfig},
	}, {
		name:     imageref.Python,
		packages: slices.Concat(basePackages, []string{"python3", "python3-pip-whl", "tzdata"}),
		links:    map[string]string{"usr/bin/awk": "mawk", "usr/bin/python": "python3"},
		commands: [][]string{ldconfig, compileall},
	}}

	// usrFolders are links into /usr, where some packages have moved and some have not.
	usrFolders = []string{"bin", "lib", "lib64", "sbin"}

	leftOut = []string{
		"usr/share/bash-completion/", "usr/share/doc/", "usr/share/info/", "usr/share/lintian/",
		"usr/share/locale/", "usr/share/man/",
	}

	etcFiles = map[string]string{
		"etc/passwd":        "root:x:0:0:root:/:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/sh\n",
		"etc/group":         "root:x:0:\nnogroup:x:65534:\n",
		"etc/hosts":         "127.0.0.1 localhost\n",
		"etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
	}
)

// origin changes whenever the recipe does, which tells setup to make the image again.
func (r recipe) origin() string {
	return fmt.Sprintf("%s%.8x", fromPackages, sha256.Sum256(fmt.Append(nil, r, usrFolders, leftOut, etcFiles)))
}
