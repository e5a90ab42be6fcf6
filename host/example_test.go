package host_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/wasm"
)

// A program can run tools in its own process, with no NATS.
func Example() {
	dir, remove := builtWordcount() // a folder such as examples/wordcount, after toolhost build
	defer remove()

	tier, err := wasm.New(wasm.Config{})
	check(err)
	defer tier.Close()
	h, err := host.New(host.Config{Tiers: []tiers.Tier{tier}, TrustManifests: true})
	check(err)
	defer h.Close()
	ctx := context.Background()
	check(h.Load(ctx, dir))

	result, err := h.Call(ctx, host.Request{Tool: "wordcount", Input: []byte(`{"text":"to be or not to be"}`)})
	check(err)
	fmt.Printf("%s in %s\n", result.Output, result.Tier)

	_, err = h.Call(ctx, host.Request{Tool: "wordcount", Input: []byte(`{"text":6}`)})
	fmt.Println(errors.Is(err, tiers.InvalidInput))
	// Output:
	// {"words":6,"lines":1,"characters":18,"bytes":18} in wasm
	// true
}
