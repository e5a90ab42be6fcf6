//go:build linux

package agent

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// orphanGrace is how long past a call's deadline the agent waits to be killed by a host that may itself be dead.
const orphanGrace = 2 * time.Second

// A tool is a command or a module, ready for its call.
type tool interface {
	warm(wire.Warm) (waiting bool)
	// run reads all the input and writes all the output and log. Afterwards nothing of the tool is running.
	run(call *wire.Call, input io.Reader, output, log io.Writer) wire.Exit
}

// Serve serves one call on standard input and output, and returns when they end. The process
// must be process 1, and its working directory the writable side of /in, if there is one.
func Serve() error {
	// A read that blocked would hold the agent's one processor until the runtime noticed.
	// Any other process is refused below, and its input may be somebody's terminal.
	if os.Getpid() == 1 {
		if err := unix.SetNonblock(0, true); err != nil {
			return err
		}
	}
	return serve(struct {
		io.Reader
		io.Writer
	}{os.NewFile(0, "stdin"), os.Stdout})
}

func serve(stream io.ReadWriter) error {
	if os.Getpid() != 1 {
		return errors.New("the agent kills every other process when a call ends, so it runs only as process 1 of a sandbox")
	}
	// The tool may have the same user, and must not reach this process's memory, files or folder through /proc.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	unix.Umask(0o022)
	conn, err := wire.Accept(stream)
	if err != nil {
		return err
	}
	var setup wire.Setup
	if err := conn.Receive(&setup); err != nil {
		return err
	}
	t, refusal := prepare(&setup)
	var beginEgress func(*wire.Call)
	if refusal == nil {
		beginEgress, refusal = prepareEgress(conn, &setup, t)
	}
	if err := conn.Send(wire.Ready{Version: wire.Version, Error: refusal}); err != nil {
		return err
	}
	for err == nil {
		var request wire.Request
		switch err = conn.Receive(&request); {
		case err != nil || refusal != nil:
		case request.Warm != nil:
			err = conn.Send(wire.Warmed{Waiting: t.warm(*request.Warm)})
		case request.Call != nil:
			beginEgress(request.Call)
			err = serveCall(conn, &setup, t, request.Call)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func prepare(setup *wire.Setup) (tool, *tiers.Error) {
	switch {
	case setup.Version != wire.Version:
		return nil, tiers.Errorf(tiers.Internal, "the agent is of another version")
	case setup.Manifest.Run.Wasm != "":
		return loadModule(setup)
	default:
		return findCommand(setup)
	}
}

func serveCall(conn *wire.Conn, setup *wire.Setup, t tool, call *wire.Call) error {
	deadline := time.Now().Add(call.Timeout)
	time.AfterFunc(call.Timeout+orphanGrace, func() { os.Exit(1) })
	if err := bindMachine(&setup.Manifest, call); err != nil {
		return err
	}
	if err := receiveFiles(conn.Control, call.Files); err != nil {
		return err
	}
	call.Timeout = time.Until(deadline)
	exit := t.run(call, io.LimitReader(conn.Data, call.InputSize), conn.Data, conn.Log)
	if err := errors.Join(conn.Data.CloseWrite(), conn.Log.CloseWrite()); err != nil {
		return err
	}
	if succeeded := exit.Error == nil && exit.Status == 0 && exit.Signal == 0; succeeded && (setup.Manifest.Files.Out || setup.Compile) {
		exit.Files, exit.Error = listOutput(&setup.Manifest)
	}
	if err := conn.Send(exit); err != nil {
		return err
	}
	return sendFiles(conn.Control, exit.Files)
}
