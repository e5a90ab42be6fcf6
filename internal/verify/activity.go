package verify

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"time"
)

// A cpuWatcher notices when a VMM that this process started uses the processor.
// A microVM has only a copy of its mounts, so the host sees none of its reads.
type cpuWatcher struct {
	used  atomic.Bool
	close context.CancelFunc
}

var sandboxGroup = regexp.MustCompile(`/toolhost-[0-9a-f]{10}-`)

func watchCPU() *cpuWatcher {
	ctx, cancel := context.WithCancel(context.Background())
	w := &cpuWatcher{close: cancel}
	go func() {
		for before := map[string]string{}; ctx.Err() == nil; time.Sleep(40 * time.Millisecond) {
			now := cpuTimes()
			for pid, used := range now {
				if earlier, known := before[pid]; known && earlier != used {
					w.used.Store(true)
				}
			}
			before = now
		}
	}()
	return w
}

// cpuTimes returns the user and system time of each child that is in a sandbox's cgroup.
func cpuTimes() map[string]string {
	times, self := map[string]string{}, fmt.Sprint(os.Getpid())
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		stat, _ := os.ReadFile(dir + "/stat")
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 12 && string(fields[1]) == self {
			if groups, _ := os.ReadFile(dir + "/cgroup"); sandboxGroup.Match(groups) {
				times[dir] = fmt.Sprintf("%s %s", fields[11], fields[12])
			}
		}
	}
	return times
}

// seen reports whether there has been any use since it was last asked, and waits so long for some.
func (w *cpuWatcher) seen(wait time.Duration) bool {
	for end := time.Now().Add(wait); !w.used.Load() && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
	}
	return w.used.Swap(false)
}
