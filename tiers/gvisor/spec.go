//go:build linux

package gvisor

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/toolhost/toolhost/tiers/internal/cgroup"
	"github.com/toolhost/toolhost/tiers/internal/rundir"
)

const (
	user      = 65534
	agentPath = "/toolhost/agent"
	// The agent and the tool are one user, with no capabilities, yet only the agent may write /in.
	// So the same filesystem is mounted writable at inboxPath, which is the agent's working
	// directory, and the host takes away the right to pass through doorPath before any tool starts.
	doorPath  = "/toolhost/door"
	inboxPath = doorPath + "/in"
)

//go:embed seccomp.json
var seccompProfile []byte

var seccomp = sync.OnceValues(func() (*specs.LinuxSeccomp, error) {
	profile := new(specs.LinuxSeccomp)
	return profile, json.Unmarshal(seccompProfile, profile)
})

// ociSpec is all that a sandbox is given. dir is its folder on the host, from [template.makeMountPoints].
func (t *template) ociSpec(id, dir string) (*specs.Spec, error) {
	profile, err := seccomp()
	if err != nil {
		return nil, err
	}
	memory, threads := t.Memory(), t.hostThreads()
	quota, period := cgroup.Quota(t.startCPU()), uint64(cgroup.Period)
	s := &specs.Spec{
		Version:  specs.Version,
		Hostname: "toolhost",
		Root:     &specs.Root{Path: t.spec.Root, Readonly: true},
		Process: &specs.Process{
			Args:            []string{agentPath},
			Env:             []string{"GOMAXPROCS=1"}, // here an idle thread's search for work is all system calls
			Cwd:             "/",
			User:            specs.User{UID: user, GID: user},
			Capabilities:    &specs.LinuxCapabilities{},
			NoNewPrivileges: true,
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NPROC", Soft: uint64(t.spec.Processes), Hard: uint64(t.spec.Processes)},
				{Type: "RLIMIT_NOFILE", Soft: 4096, Hard: 4096},
				{Type: "RLIMIT_CORE"},
			},
		},
		// Without this the shim does not connect standard input and output.
		Annotations: map[string]string{"io.kubernetes.cri.container-type": "sandbox"},
		Linux: &specs.Linux{
			CgroupsPath: rundir.CgroupName(id), // relative, so that it nests with containerd's
			Resources: &specs.LinuxResources{
				Memory: &specs.LinuxMemory{Limit: &memory},
				CPU:    &specs.LinuxCPU{Quota: &quota, Period: &period},
				Pids:   &specs.LinuxPids{Limit: &threads},
			},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.MountNamespace}, {Type: specs.NetworkNamespace},
			},
			Seccomp: profile,
		},
	}
	t.addMounts(s, dir)
	return s, nil
}

func (t *template) addMounts(s *specs.Spec, dir string) {
	bind := func(source, target string) {
		s.Mounts = append(s.Mounts, specs.Mount{Type: "bind", Source: source, Destination: target, Options: []string{"rbind", "ro", "nosuid", "nodev"}})
	}
	tmpfs := func(name, target string, options ...string) {
		s.Mounts = append(s.Mounts, specs.Mount{Type: "tmpfs", Source: "/" + name, Destination: target, Options: options})
	}
	// share makes all mounts of one name the same filesystem. runsc matches their sources, once it has made those absolute.
	share := func(name string, options []string) {
		for key, value := range map[string]string{"source": "/" + name, "type": "tmpfs", "share": "pod", "options": strings.Join(options, ",")} {
			s.Annotations["dev.gvisor.spec.mount."+name+"."+key] = value
		}
	}
	writable := func(size int64, exec bool) []string {
		options := []string{"rw", "nosuid", "nodev", "mode=0755", fmt.Sprint("uid=", user), fmt.Sprint("gid=", user), fmt.Sprint("size=", size)}
		if !exec {
			options = append(options, "noexec")
		}
		return options
	}
	sealed := []string{"ro", "nosuid", "nodev", "noexec"}

	s.Mounts = append(s.Mounts, specs.Mount{Type: "proc", Source: "proc", Destination: "/proc"})
	tmpfs("sys", "/sys", sealed...)
	tmpfs("dev", "/dev", sealed...)
	for _, parent := range t.parents() {
		bind(filepath.Join(dir, parent), parent)
	}
	bind(t.spec.Agent, agentPath)
	for _, folder := range t.spec.Folders {
		bind(folder.Source, folder.Target)
	}
	if t.spec.In > 0 {
		options := writable(t.spec.In, false)
		share("in", options)
		tmpfs("in", inboxPath, options...)
		tmpfs("in", "/in", sealed...)
		s.Process.Cwd = inboxPath
	}
	if t.spec.Tmp > 0 {
		options := writable(t.spec.Tmp, t.spec.Exec)
		share("tmp", options)
		tmpfs("tmp", "/tmp", options...)
		tmpfs("tmp", "/dev/shm", options...)
	} else {
		tmpfs("tmp", "/tmp", sealed...) // or runsc would add one that is writable and has no size
	}
	if t.spec.Out > 0 {
		tmpfs("out", "/out", writable(t.spec.Out, t.spec.Exec)...)
	}
}

// parents are the folders that have mounts in them. They are the sandbox's own, as the shared root is never written.
func (t *template) parents() []string {
	parents := []string{path.Dir(agentPath)}
	for _, folder := range t.spec.Folders {
		if parent := path.Dir(folder.Target); parent != "/" && !slices.Contains(parents, parent) {
			parents = append(parents, parent)
		}
	}
	return parents
}
