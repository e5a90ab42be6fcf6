// Command toolhost builds, reviews, serves and calls AI agents' tools.
//
// Results go to stdout and all else to stderr. It exits 0, or 1 when a call or
// a check fails, or 2 for wrong usage or a bad manifest.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks the command to finish; a second one ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, newRootCommand(), os.Args[1:]))
}
