//go:build linux

package agent

import (
	"bytes"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// tasks counts the processes and threads other than the agent's, and says whether any has work to do.
func tasks() (count int, busy bool) {
	for _, pid := range names("/proc") {
		if pid[0] < '0' || pid[0] > '9' || pid == "1" {
			continue
		}
		state, threads := stat("/proc/" + pid)
		count += threads
		busy = busy || working(state)
		if threads > 1 && !busy {
			for _, tid := range names("/proc/" + pid + "/task") {
				state, _ := stat("/proc/" + pid + "/task/" + tid)
				busy = busy || working(state)
			}
		}
	}
	return count, busy
}

func working(state byte) bool { return state == 'R' || state == 'D' }

func stat(dir string) (state byte, threads int) {
	text := readSmall(dir + "/stat")
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) < 18 {
		return 0, 0 // it has gone
	}
	threads, _ = strconv.Atoi(string(fields[17]))
	return fields[0][0], max(threads, 1)
}

// names takes four system calls, where os.Open alone takes six.
func names(dir string) (list []string) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	entries := make([]byte, 4096)
	for {
		n, err := unix.ReadDirent(fd, entries)
		if err == unix.EINTR {
			continue
		} else if n <= 0 {
			return list
		}
		_, _, list = unix.ParseDirent(entries[:n], -1, list)
	}
}

// readSmall takes three system calls, where os.ReadFile takes ten.
func readSmall(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	text := make([]byte, 1024)
	n, _ := unix.Read(fd, text)
	return text[:max(n, 0)]
}

// memoryInUse is the sandbox's anonymous memory, the agent's included, without the files that it holds.
func memoryInUse(m *manifests.Manifest) int64 {
	files := scratchInUse(m)
	if machine != nil {
		return machine.Memory() - max(files, scratchInUse(m))
	}
	_, rest, _ := bytes.Cut(readSmall("/proc/meminfo"), []byte("AnonPages:"))
	number, _, _ := bytes.Cut(rest, []byte("kB"))
	kib, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64)
	files = max(files, scratchInUse(m))
	if m.Grants.Filesystem >= manifests.ReadOnly {
		files += spaceInUse(wire.InDir)
	}
	return kib<<10 - files
}

func scratchInUse(m *manifests.Manifest) (bytes int64) {
	if m.Grants.Filesystem < manifests.Scratch {
		return 0
	}
	if m.Files.Out {
		bytes = spaceInUse(wire.OutDir)
	}
	return bytes + spaceInUse(wire.TmpDir)
}

func overScratch(m *manifests.Manifest) bool {
	return scratchInUse(m) > wire.ScratchSize(m.Limits.Scratch)
}

func spaceInUse(dir string) int64 {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return 0
	}
	return int64(fs.Blocks-fs.Bfree) * int64(fs.Bsize) //nolint:unconvert // Bsize is narrower on some processors
}
