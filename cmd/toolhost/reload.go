package main

import (
	"context"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/toolhost/toolhost/manifests"
)

// A reloader loads a folder of tools again whenever it changes. It polls, as
// change events miss network file systems and the swapping of links.
type reloader struct {
	dir string // "" for none
	// files are other paths whose change calls for a reload.
	files  []string
	every  time.Duration
	load   func(context.Context) error
	stderr io.Writer

	loaded   fingerprint // from before the last load
	reported string
}

// reload prints what is wrong, unless it said the same last time.
func (r *reloader) reload(ctx context.Context) {
	r.loaded = r.fingerprint()
	problems := ""
	if err := r.load(ctx); err != nil && ctx.Err() == nil {
		problems = err.Error()
	}
	if problems != "" && problems != r.reported {
		fmt.Fprintln(r.stderr, "toolhost:", printable(problems))
	}
	r.reported = problems
}

// watch reloads on each change and each signal, until ctx ends.
func (r *reloader) watch(ctx context.Context, signals <-chan os.Signal) {
	previous, pause := r.loaded, r.every
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			r.reported = ""
			r.reload(ctx)
		case <-time.After(pause):
			began := time.Now()
			current := r.fingerprint()
			pause = max(r.every, 50*time.Since(began)) // a huge folder takes 2% of a core at most
			// A folder that is still being written gets one more pause.
			// The files do not wait for it, or an author who kept writing could hold off a new policy.
			if current != r.loaded && current == previous || current.files != r.loaded.files && current.files == previous.files {
				r.reload(ctx)
			}
			previous = current
		}
	}
}

type fingerprint struct{ files, all uint64 }

// fingerprint changes when a file of a tool does. What cannot be read counts as absent.
func (r *reloader) fingerprint() fingerprint {
	sum := fnv.New64a()
	add := func(path string) {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			fmt.Fprintln(sum, path, info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
	}
	for _, file := range r.files {
		add(file)
	}
	files := sum.Sum64()
	var folders []string
	if r.dir != "" {
		folders, _ = manifests.Find(r.dir)
	}
	for _, folder := range folders {
		// A release that is swapped in by a link may keep its sizes and times.
		folder, _ = filepath.EvalSymlinks(folder)
		_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() && entry.Name() == ".git" {
				return filepath.SkipDir
			}
			add(path)
			return nil
		})
	}
	return fingerprint{files, sum.Sum64()}
}
