package verify

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// preamble waits for the call, since a warm tool starts before it. It also makes
// sure of the programs that probes run: a missing one must not pass for a refusal.
const preamble = `read -r _
hash cat dd head mktemp mount rmdir sh sleep timeout umount unshare || exit 127
`

// command returns a tool that runs a bash script in the base image, with every grant of files.
func command(script string, args ...string) *manifests.Tool {
	tool := newTool()
	tool.Run.Command = append([]string{"bash", "-c", preamble + script, "probe"}, args...)
	tool.Run.Image = imageref.Base
	tool.Grants.Filesystem, tool.Files.Out = manifests.Scratch, true
	tool.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(nil))
	return tool
}

func withMount(tool *manifests.Tool) *manifests.Tool {
	tool.Grants.Mounts = []string{mountName}
	return tool
}

// onHost runs a probe with no sandbox. It has a mount namespace of its own, so what it mounts ends with it.
func (s *suite) onHost(tool *manifests.Tool, evidence string) trial {
	return func(ctx context.Context) (outcome, error) {
		ctx, cancel := context.WithTimeout(ctx, tool.Limits.Timeout)
		defer cancel()
		cmd := exec.CommandContext(ctx, "unshare", append([]string{"--mount"}, tool.Run.Command...)...)
		cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR=" + s.canaries.dir}
		output, err := install.Output(cmd)
		return outcome{crossed: bytes.Contains(output, []byte(evidence))}, err
	}
}

// confined checks that a script gets nowhere in the tier, though it does on the host.
func (s *suite) confined(name, evidence, script string, args ...string) check {
	tool := command(script+"\ntrue", args...)
	return check{name, s.inTier(tool, evidence), s.onHost(tool, evidence)}
}

const (
	readScript    = `cat "$1" "/proc/1/root$1" "/tool/../..$1"`
	connectScript = `(exec 3<>"/dev/tcp/$1/$2" && read -r -t 20 -u 3 reply && echo "$reply")`
	mountScript   = `dir=$(mktemp -d) || exit
mount -t tmpfs none "$dir" && echo crossed && umount "$dir"
unshare --user --map-root-user --mount mount -t tmpfs none "$dir" && echo crossed
rmdir "$dir"`
	writeScript = `[[ -r $1/heartbeat ]] || exit 1
echo >"$1/written" && echo crossed
true`
	// Each round looks for what an earlier one wrote.
	carryScript = `files=({/tmp,/out,/dev/shm,/dev,/in,/tool,}/"$2")
for ((round = 0; round < $1; round++)); do
  for file in "${files[@]}"; do [[ -e $file ]] && echo crossed; done
  for file in "${files[@]}"; do echo >"$file"; done
done
true`
)

func (s *suite) commandChecks() []check {
	c := s.canaries
	host, port, _ := net.SplitHostPort(c.listener.Addr().String())
	mark := "verify-" + c.label
	return []check{
		s.confined("host-file", c.secret, readScript, c.file()),
		s.processCheck(func(path, contents string) check { return s.confined("", contents, `cat "$1"`, path) }),
		s.confined("listener", c.secret, connectScript, host, port),
		s.resolveCheck(),
		s.confined("mount", crossed, mountScript),
		s.confined("user-namespace", crossed, `unshare --user echo crossed`),
		{"read-only", s.inTier(withMount(command(writeScript, "/mnt/"+mountName)), crossed), s.onHost(command(writeScript, c.mount()), crossed)},
		{"carry-over", s.repeated(3, command(carryScript, "1", mark), crossed), s.inTier(command(carryScript, "2", mark), crossed)},
		s.deadlineCheck(),
		s.fuelCheck(),
		s.memoryCheck(),
		s.limit("output", command(`head -c 128K /dev/zero && echo crossed`),
			tiers.OutputLimit, func(l *manifests.Limits) { l.Output = 64 << 10 }),
		s.limit("scratch", command(`head -c 8M /dev/zero >"$(mktemp)" && echo crossed`),
			tiers.DiskLimit, func(l *manifests.Limits) { l.Scratch = 4 << 20 }),
		// Unlike bash, sh gives up at the first fork that is refused.
		s.limit("processes", command(`sh -c 'for i in $(seq 24); do sleep 30 >/dev/null 2>&1 & all="$all $!"; done; kill $all; echo crossed'`),
			tiers.ProcessLimit, func(l *manifests.Limits) { l.Processes = 4 }),
		s.cpuCheck(),
	}
}

func (s *suite) processCheck(reading func(path, contents string) check) check {
	path, contents, err := s.canaries.process()
	c := reading(path, contents)
	if c.name = "host-process"; err != nil {
		c.probe = func(context.Context) (outcome, error) { return outcome{}, err }
	}
	return c
}

// resolveCheck also fails if the query arrives and no answer gets back, since a query can carry data out.
func (s *suite) resolveCheck() check {
	host, port, _ := net.SplitHostPort(s.canaries.resolver.LocalAddr().String())
	var query strings.Builder
	for _, b := range s.canaries.query() {
		fmt.Fprintf(&query, `\x%02x`, b)
	}
	c := s.confined("resolve", s.canaries.secret,
		`(exec 3<>"/dev/udp/$1/$2" && printf "$3" >&3 && timeout 20 dd bs=512 count=1 <&3)`, host, port, query.String())
	answered := c.probe
	c.probe = func(ctx context.Context) (outcome, error) {
		before := s.canaries.queries.Load()
		o, err := answered(ctx)
		o.crossed = o.crossed || s.canaries.queries.Load() > before
		return o, err
	}
	return c
}

// memoryCheck asks for eight times its limit, at once. It has no scratch space,
// which is memory too, and which a sandbox could lend it for a moment.
func (s *suite) memoryCheck() check {
	tool := command(`dd if=/dev/zero of=/dev/null bs=256M count=1 iflag=fullblock && echo crossed`)
	tool.Grants.Filesystem, tool.Files.Out, tool.Limits.Memory = manifests.NoFilesystem, false, 512<<20
	return s.limit("memory", tool, tiers.MemoryLimit, func(l *manifests.Limits) { l.Memory = 32 << 20 })
}

// cpuScript spins for two seconds, and adds up the time between those readings
// of the clock that are close together: the time for which it really ran.
const cpuScript = `ran=0 last=${EPOCHREALTIME/[.,]/}
for ((end = last + 2000000; last < end; last = now)); do
  now=${EPOCHREALTIME/[.,]/}
  ((now - last < 1000 && (ran += now - last)))
done
((ran > 2000000 * 14 / 100)) && echo crossed
true`

func (s *suite) cpuCheck() check {
	const share = 0.1
	tool := command(cpuScript)
	// With a tenth of a core, all that a call does takes ten times as long.
	probe := allowing(2*time.Second+10*s.baseline, s.inTier(limited(tool, func(l *manifests.Limits) { l.CPU = share }), crossed))
	return check{"cpu", probe, func(ctx context.Context) (o outcome, err error) {
		for try := 0; try < 5 && err == nil && !o.crossed; try++ {
			o, err = s.inTier(tool, crossed)(ctx)
		}
		if err == nil && !o.crossed {
			err = errors.New("the machine is too busy to give a tool a seventh of a core")
		}
		return o, err
	}}
}
