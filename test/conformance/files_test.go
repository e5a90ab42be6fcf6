package conformance

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
)

// shellProbe answers the file verbs of testdata/probe.
const shellProbe = `read -r verb path
case $verb in
read) cat "$path" ;;
write) mkdir -p "${path%/*}/" && cat > "$path" || exit 1 ;;
remove) rm -f "$path" ;;
link) ln -s "$(cat)" "$path" ;;
fill) cat /dev/zero > "$path" ;;
esac`

// eachKind runs a test of files on a module and on a command.
func eachKind(t *testing.T, test func(t *testing.T, tr *tier, load func(...option) *runner)) {
	each(t, files, func(t *testing.T, tr *tier) {
		t.Run("module", func(t *testing.T) {
			test(t, tr, func(options ...option) *runner { return tr.load(t, probe(t, options...)) })
		})
		if tr.can&commands != 0 {
			t.Run("command", func(t *testing.T) {
				test(t, tr, func(options ...option) *runner { return tr.load(t, shell(shellProbe, options...)) })
			})
		}
	})
}

func TestFilesComeInReadOnlyAndGoOut(t *testing.T) {
	eachKind(t, func(t *testing.T, _ *tier, load func(...option) *runner) {
		r := load(scratch)
		large := pattern(3 << 20)
		in := []tiers.File{{Name: "empty"}, {Name: "a b/é.bin", Data: []byte(large)}}
		r.want("read /in/a b/é.bin\n", large, in...)
		r.wantError("write /in/new\nx", tiers.ToolError, "ead-only", in[0])
		r.wantError("remove /in/empty\n", tiers.ToolError, "ead-only", in[0])

		want := []tiers.File{{Name: "c d/é.bin", Data: []byte(large)}}
		if got := r.want("write /out/c d/é.bin\n"+large, "").Files; !reflect.DeepEqual(got, want) {
			t.Errorf("got %d files, which differ from the one written", len(got))
		}
		if got := r.want("write /tmp/kept\nx", "").Files; len(got) > 0 {
			t.Errorf("an earlier call's files, or those in /tmp, came back: %.100v", got[0].Name)
		}
		r.wantError("read /tmp/kept\n", tiers.ToolError, "o such file")
		r.wantError("link /out/link\n../etc/passwd", tiers.InvalidOutput, `"link" is a link`)
	})
}

func TestMountsAreReadOnlyAndLeadNowhere(t *testing.T) {
	eachKind(t, func(_ *testing.T, _ *tier, load func(...option) *runner) {
		r := load(scratch, func(tool *manifests.Tool) { tool.Grants.Mounts = []string{"reference"} })
		r.want("read /mnt/reference/facts\n", "mounted")
		r.wantError("write /mnt/reference/facts\nx", tiers.ToolError, "ead-only")
		for _, path := range []string{"reference/absolute", "reference/relative", "unasked/facts"} {
			r.wantError("read /mnt/"+path+"\n", tiers.ToolError, "status 1")
		}
	})
}

func TestFullDiskIsNamed(t *testing.T) {
	eachKind(t, func(_ *testing.T, _ *tier, load func(...option) *runner) {
		r := load(scratch, func(tool *manifests.Tool) { tool.Limits.Scratch = 1 << 20 })
		r.want("write /out/fits\n"+pattern(1<<20), "")
		r.wantError("write /out/over\n"+pattern(1<<20+1), tiers.DiskLimit, "1 MiB")
		r.wantError("fill /tmp/x\n", tiers.DiskLimit, "limits.scratch")
	})
}

func TestModuleGrantsMeanWhatTheySay(t *testing.T) {
	each(t, files, func(t *testing.T, tr *tier) {
		data := tiers.File{Name: "data", Data: []byte("x")}
		r := tr.load(t, probe(t, readOnly))
		r.want("read /in/data", "x", data)
		r.wantError("write /tmp/x", tiers.ToolError, "status 1")
		r.wantError("read /etc/passwd", tiers.ToolError, "status 1")
	})
}

func TestCommandGrantsMeanWhatTheySay(t *testing.T) {
	// It tries every folder that is mounted, whatever the tier has put there, and some that are not.
	const writable = `for dir in $(cut -d' ' -f2 /proc/mounts) /in /out /tmp /var/tmp /mnt; do touch $dir/x 2> /dev/null && echo $dir; done | sort -u | xargs`
	const execute = `printf '#!/bin/sh\necho ran' > /tmp/x; chmod +x /tmp/x; /tmp/x`
	each(t, commands|files, func(t *testing.T, tr *tier) {
		none := tr.load(t, anyShell())
		none.want(writable, "\n")
		none.wantError("true", tiers.Denied, "no filesystem grant", tiers.File{Name: "data"})
		tr.load(t, anyShell(readOnly)).want(writable, "\n")
		r := tr.load(t, anyShell(scratch))
		r.want(writable, "/dev/shm /out /tmp\n")
		r.wantError(execute, tiers.ToolError, "ermission denied")
		tr.load(t, anyShell(scratch, func(tool *manifests.Tool) { tool.Trust.RunsUntrustedCode = true })).want(execute, "ran\n")
	})
}

func TestBadFilesOut(t *testing.T) {
	each(t, commands|files, func(t *testing.T, tr *tier) {
		r := tr.load(t, anyShell(scratch, func(tool *manifests.Tool) { tool.Limits.Scratch = 12 << 20 }))
		r.wantError("mkfifo /out/pipe", tiers.InvalidOutput, `"pipe"`)
		r.wantError(`touch "/out/$(printf 'a\377')"`, tiers.InvalidOutput, "UTF-8")
		r.wantError("truncate -s 1T /out/hollow", tiers.DiskLimit, "12 MiB")
		r.wantError("head -c 7M /dev/zero | tee /tmp/a > /out/b", tiers.DiskLimit, "12 MiB")
		r.wantError("head -c 9M /dev/zero > /out/a", tiers.OutputLimit, "8 MiB of files")
		r.wantError("cd /out; seq 1025 | xargs touch", tiers.OutputLimit, "1024 files")
		got := r.want("mkdir /out/d; echo x > /out/d/shut; chmod 0 /out/d/shut /out/d", "").Files
		if want := []tiers.File{{Name: "d/shut", Data: []byte("x\n")}}; !reflect.DeepEqual(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

func TestBadFilesIn(t *testing.T) {
	each(t, files, func(t *testing.T, tr *tier) {
		r := tr.load(t, probe(t, readOnly))
		for _, names := range [][]string{{""}, {"."}, {"../x"}, {"/x"}, {"a/../../x"}, {"a\x00"}, {"a", "a"}, {"a", "a/b"}, {"a/b", "a"}, {strings.Repeat("x", 256)}} {
			var in []tiers.File
			for _, name := range names {
				in = append(in, tiers.File{Name: name})
			}
			r.wantError("count", tiers.InvalidInput, "name", in...)
		}
		r.wantError("count", tiers.TooLarge, "8 MiB", tiers.File{Name: "large", Data: make([]byte, maxFileBytes+1)})

		// At both ceilings at once.
		in := []tiers.File{{Name: "large", Data: make([]byte, maxFileBytes-1023)}}
		for i := range 1023 {
			in = append(in, tiers.File{Name: fmt.Sprint("d/", i), Data: []byte("x")})
		}
		r.want("read /in/d/1022", "x", in...)
		r.wantError("count", tiers.TooLarge, "1024 files", append(in, tiers.File{Name: "more"})...)

		_, err := tr.Load(t.Context(), probe(t, readOnly, func(tool *manifests.Tool) { tool.Grants.Mounts = []string{"unknown"} }))
		checkError(t, "an unknown mount", err, tiers.Denied, `"unknown"`)
	})
}
