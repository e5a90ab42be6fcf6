// Sizes is a WASI command that reads all its input, and writes as much output and log as the start of it asks for.
package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
)

func main() {
	var output, log int
	_, _ = fmt.Fscanf(io.LimitReader(os.Stdin, 64), `{"output":%d,"log":%d`, &output, &log)
	_, _ = io.Copy(io.Discard, os.Stdin)
	write(os.Stderr, log)
	fmt.Print(`"`)
	write(os.Stdout, output)
	fmt.Print(`"`)
}

func write(w io.Writer, n int) {
	for block := bytes.Repeat([]byte("x"), 64<<10); n > 0; n -= len(block) {
		_, _ = w.Write(block[:min(n, len(block))])
	}
}
