package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/build"
)

// benchLanguages runs one job in each language, with the same schemas, checks and records.
func benchLanguages(ctx context.Context, b *bench) error {
	reference, err := buildWordcount(ctx)
	if err != nil {
		return err
	}
	manifest, err := json.Marshal(map[string]any{
		"name": "wordcount", "run": map[string]string{"wasm": "tool.wasm"},
		"input_schema": reference.InputSchema, "output_schema": reference.OutputSchema,
	})
	if err != nil {
		return err
	}
	var contenders []contender
	for _, language := range []struct{ name, source string }{
		{"Go", wordcountDir},
		{"C", "test/bench/testdata/wordcount-c"},
		{"Rust", "test/bench/testdata/wordcount-rust"},
		{"JavaScript", scriptDir},
	} {
		module := reference.Module
		if language.source != wordcountDir {
			if module, err = build.Update(ctx, language.source, nil); err != nil {
				return err
			}
		}
		dir, err := os.MkdirTemp("", "toolhost-bench-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		for name, data := range map[string][]byte{"tool.yaml": manifest, "tool.wasm": module} {
			if err := os.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
				return err
			}
		}
		h, closeHost, err := toolHost(ctx, dir, "wasmtime")
		if err != nil {
			return err
		}
		defer closeHost()
		contenders = append(contenders, contender{name: "Host.Call, " + language.name, call: hostCall(ctx, h)})
	}
	fresh, err := newQuickJSEachCall(ctx)
	if err != nil {
		return err
	}
	m, err := b.compare(append(contenders, contender{name: "a new QuickJS each call (no fuel, no checks)", call: fresh})...)
	if err != nil {
		return err
	}
	b.atMost("C's time, over Go's", ratio(m[1].median, m[0].median), 1)
	b.atMost("Rust's time, over Go's", ratio(m[2].median, m[0].median), 1)
	b.atLeast("JavaScript: times faster than a new QuickJS", ratio(m[4].median, m[3].median), 10)
	return nil
}

const scriptDir = "test/bench/testdata/wordcount-js"
