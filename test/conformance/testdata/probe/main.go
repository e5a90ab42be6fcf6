// Probe is a WASI command that does what the first line of its input says.
package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

var (
	calls int
	kept  [][]byte
)

func main() {
	input, _ := io.ReadAll(os.Stdin)
	line, body, _ := bytes.Cut(input, []byte("\n"))
	verb, arg, _ := strings.Cut(string(line), " ")
	n, _ := strconv.Atoi(arg)
	switch verb {
	case "echo":
		os.Stdout.Write(body)
	case "log":
		os.Stderr.Write(body)
		fmt.Print("done")
	case "count":
		calls++
		fmt.Print(calls)
	case "exit":
		os.Stderr.Write(body)
		os.Exit(n)
	case "trap":
		fmt.Print(*(*byte)(unsafe.Add(unsafe.Pointer(&calls), 1<<31)))
	case "spin":
		fmt.Fprint(os.Stderr, "spinning")
		for {
			calls++
		}
	case "sleep":
		fmt.Fprintf(os.Stderr, "%ssleeping", body)
		time.Sleep(time.Hour)
	case "hold":
		for range n {
			kept = append(kept, bytes.Repeat([]byte{1}, 1<<20))
		}
		fmt.Print(len(kept))
	case "flood":
		for block := make([]byte, 32<<10); ; {
			os.Stdout.Write(block)
		}
	case "world":
		fmt.Print(time.Now().Unix(), " ", rand.Text(), " ", len(os.Environ()))
	case "read":
		data, err := os.ReadFile(arg)
		check(err)
		os.Stdout.Write(data)
	case "write":
		check(os.MkdirAll(path.Dir(arg), 0o755))
		check(os.WriteFile(arg, body, 0o644))
	case "remove":
		check(os.Remove(arg))
	case "link":
		check(os.Symlink(string(body), arg))
	case "fill":
		f, err := os.Create(arg)
		check(err)
		for block := make([]byte, 64<<10); err == nil; {
			_, err = f.Write(block)
		}
		check(err)
	}
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
