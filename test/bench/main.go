// Bench measures toolhost against its baselines, and prints ratios from one run.
//
//	go run ./test/bench [-time D] [-check] [SECTION...]
//
// Run it from the root of the checkout, on a machine that is otherwise idle.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"
)

// A section measures one part of the product. It returns skipped if it cannot run here.
type section struct {
	name string
	run  func(context.Context, *bench) error
}

var sections = []section{
	{"wasm", benchWasm},
	{"nats", benchNATS},
	{"jobs", benchJobs},
	{"mcp", benchMCP},
	{"memory", benchMemory},
	{"registry", benchRegistry},
	{"overload", benchOverload},
	{"payloads", benchPayloads},
	{"languages", benchLanguages},
	{"egress", benchEgress},
	{"gvisor", benchGVisor},
	{"driver", benchDriver},
	{"microvm", benchMicroVM},
}

type skipped string

func (s skipped) Error() string { return string(s) }

func main() {
	serveIfDriver()
	b := &bench{}
	flag.DurationVar(&b.time, "time", 3*time.Second, "how long to measure each contender")
	flag.IntVar(&b.calls, "calls", 1_000_000, "calls over which memory must stay flat")
	check := flag.Bool("check", false, "exit 1 if a target is missed")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	if err := b.run(flag.Args(), *profile); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	if *check && b.missed > 0 {
		os.Exit(1)
	}
}

func (b *bench) run(names []string, profile string) error {
	for _, name := range names {
		if !slices.ContainsFunc(sections, func(s section) bool { return s.name == name }) {
			return fmt.Errorf("there is no section %q", name)
		}
	}
	if profile != "" {
		file, err := os.Create(profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, s := range sections {
		if len(names) > 0 && !slices.Contains(names, s.name) {
			continue
		}
		fmt.Printf("\n%s\n", s.name)
		err := s.run(context.Background(), b)
		if why, ok := err.(skipped); ok { //nolint:errorlint // a section returns it bare
			fmt.Println("  skipped:", why)
		} else if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}
