//go:build linux

// Package standin is a strict stand-in for Firecracker and its jailer, for tests on a machine with no KVM.
//
// It refuses what they refuse, and some things that they allow but we must never
// do, such as turning seccomp off. Behind its API is the real guest on QEMU's
// emulator, which it reaches through that guest's own vsock listener.
package standin

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/toolhost/toolhost/tiers/microvm/internal/vmm"
)

// SpecsVariable names a folder of Firecracker's API descriptions, firecracker-*.swagger.yaml. Each request must fit them all.
const SpecsVariable = "TOOLHOST_FIRECRACKER_SPECS"

const (
	roleVariable    = "STANDIN_ROLE"
	versionVariable = "STANDIN_VERSION"
	faultVariable   = "STANDIN_FAULT"
)

// The faults that a stand-in can have while a file of that name is in its folder.
const (
	// JailerFails makes the jailer exit with this on its stderr.
	JailerFails = "jailer-fails"
	// Deaf makes a clone take connections, and never answer one.
	Deaf = "deaf"
)

// Install makes firecracker and jailer in dir, as the running test program. Its TestMain must call [RunIfChild].
func Install(dir, version string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	specs := os.Getenv(SpecsVariable)
	if specs != "" {
		specs, err = filepath.Abs(specs)
	}
	// As in a release, the usual name is a link.
	for role, name := range map[string]string{"Firecracker": "firecracker-v" + version, "Jailer": "jailer"} {
		script := fmt.Sprintf("#!/bin/sh\nexport PATH=%s %s=%s %s=%s %s=%s %s=%s\nexec %s \"$@\"\n", quote(os.Getenv("PATH")),
			roleVariable, role, versionVariable, version, faultVariable, quote(dir), SpecsVariable, quote(specs), quote(self))
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755))
	}
	return errors.Join(err, os.Symlink("firecracker-v"+version, filepath.Join(dir, "firecracker")))
}

// RunIfChild takes the process over if it was started by a script of [Install].
func RunIfChild() {
	role := os.Getenv(roleVariable)
	switch {
	case role == "":
		return
	case len(os.Args) == 2 && os.Args[1] == "--version":
		fmt.Printf("%s v%s\n\n", role, os.Getenv(versionVariable))
		os.Exit(0)
	case role != "Jailer":
		exit(errors.New("it was started with no jailer"))
	case has(JailerFails):
		exit(errors.New(JailerFails))
	}
	exit(runJailer(os.Args[1:]))
}

func has(fault string) bool {
	_, err := os.Stat(filepath.Join(os.Getenv(faultVariable), fault))
	return err == nil
}

func exit(err error) {
	fmt.Fprintln(os.Stderr, "Error:", err)
	os.Exit(1)
}

// A jail is what the jailer's arguments ask for.
type jail struct {
	root, socket string
	user         int
	maxFile      int64
}

var validID = regexp.MustCompile(`^[a-zA-Z0-9-]{1,64}$`)

// parseArgs knows only the options that we may use, so it refuses --no-seccomp, --daemonize and --netns.
func parseArgs(args []string) (j jail, _ error) {
	jailer := flag.NewFlagSet("jailer", flag.ContinueOnError)
	id, program, base := jailer.String("id", "", ""), jailer.String("exec-file", "", ""), jailer.String("chroot-base-dir", "", "")
	uid, gid, version, parent := jailer.Int("uid", 0, ""), jailer.Int("gid", 0, ""), jailer.Int("cgroup-version", 1, ""), jailer.String("parent-cgroup", "", "")
	jailer.SetOutput(io.Discard)
	jailer.Func("resource-limit", "", func(limit string) error {
		name, value, _ := strings.Cut(limit, "=")
		n, err := strconv.ParseInt(value, 10, 64)
		if name == "fsize" {
			j.maxFile = n
		} else if name != "no-file" {
			return errors.New("there is no such resource")
		}
		return err
	})
	firecracker := flag.NewFlagSet("firecracker", flag.ContinueOnError)
	firecracker.StringVar(&j.socket, "api-sock", "/run/firecracker.socket", "")
	firecracker.SetOutput(io.Discard)
	firecracker.String("level", "", "")
	if err := errors.Join(jailer.Parse(args), firecracker.Parse(jailer.Args())); err != nil {
		return j, err
	}
	resolved, err := filepath.EvalSymlinks(*program)
	_, noBase := os.Stat(*base)
	switch {
	case err != nil || noBase != nil:
		return j, errors.Join(err, noBase)
	case !validID.MatchString(*id) || firecracker.NArg() > 0:
		return j, fmt.Errorf("a bad id or stray argument in %q", args)
	case *uid == 0 || *gid == 0:
		return j, errors.New("it would run as root")
	case *version != 1 && *version != 2, filepath.IsAbs(*parent):
		return j, errors.New("a bad cgroup")
	}
	j.root, j.user = filepath.Join(*base, filepath.Base(resolved), *id, "root"), *uid
	return j, nil
}

func runJailer(args []string) error {
	j, err := parseArgs(args)
	if err != nil {
		return err
	}
	run := filepath.Join(j.root, "run")
	if err := errors.Join(os.MkdirAll(run, 0o700), os.Chown(j.root, j.user, j.user), os.Chown(run, j.user, j.user), os.Chdir(j.root)); err != nil {
		return err
	}
	s, err := newServer(j, os.Getenv(SpecsVariable))
	if err != nil {
		return err
	}
	s.cell = vmm.NewCell("", j.user, "", nil) // it stays in this process's cgroup
	listener, err := j.listen(j.socket)
	if err != nil {
		return err
	}
	return http.Serve(listener, s)
}

// listen is relative to the working directory, which is the jail.
func (j jail) listen(path string) (net.Listener, error) {
	return net.Listen("unix", "."+filepath.Join("/", path))
}

// readable returns where a path in the jail is on the host, if the jail's user can read it there.
func (j jail) readable(path string) (string, error) {
	onHost := filepath.Join(j.root, filepath.Join("/", path))
	info, err := os.Lstat(onHost)
	switch {
	case err != nil || !info.Mode().IsRegular():
		return "", fmt.Errorf("%s: No such file or directory (os error 2)", path)
	case info.Mode()&0o004 == 0:
		return "", fmt.Errorf("%s: Permission denied (os error 13)", path)
	case info.Mode()&0o002 != 0:
		return "", fmt.Errorf("%s is shared, and the jail could change it", path)
	}
	return onHost, nil
}
