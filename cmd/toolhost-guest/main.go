// Command toolhost-guest is process 1 in a sandbox. It speaks to the host on its
// standard input and output, or is a microVM's init. `toolhost setup` builds it; nobody runs it by hand.
package main

import (
	"fmt"
	"os"

	"github.com/toolhost/toolhost/tiers/microvm/guest"
	"github.com/toolhost/toolhost/tiers/sandbox/agent"
)

func main() {
	guest.RunIfBooted()
	if err := agent.Serve(); err != nil {
		fmt.Fprintln(os.Stderr, "toolhost-guest:", err)
		os.Exit(1)
	}
}
