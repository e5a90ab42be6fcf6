package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/nats-io/nats.go"
)

// serverVariable makes this program the server that it names, until its stdin ends.
const serverVariable = "TOOLHOST_BENCH_SERVER"

func init() {
	switch os.Getenv(serverVariable) {
	case "nats":
		s, stop, err := startServer()
		if err != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
			os.Exit(1)
		}
		serveUntilEOF(s.ClientURL(), stop)
	case "helpdesk":
		s := startHelpdesk()
		serveUntilEOF(fmt.Sprintf("%s %x", s.TLS.Listener.Addr(), s.Certificate.Raw), s.Close)
	}
}

func serveUntilEOF(where string, stop func()) {
	fmt.Println(where)
	_, _ = io.Copy(io.Discard, os.Stdin)
	stop()
	os.Exit(0)
}

// startApart runs a server in a process of its own, and returns the line that says how to reach it.
func startApart(name string) (where string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), serverVariable+"="+name), os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() { _, _ = stdin.Close(), cmd.Wait() }
	if where, err = bufio.NewReader(stdout).ReadString('\n'); err != nil {
		stop()
		return "", nil, fmt.Errorf("starting the %s server: %w", name, err)
	}
	return strings.TrimSpace(where), stop, nil
}

// connectToOwnServer keeps the NATS server's memory from counting as the host's.
func connectToOwnServer() (conn *nats.Conn, stop func(), err error) {
	url, end, err := startApart("nats")
	if err != nil {
		return nil, nil, err
	}
	if conn, err = nats.Connect(url); err != nil {
		end()
		return nil, nil, err
	}
	return conn, func() { conn.Close(); end() }, nil
}
