package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"google.golang.org/grpc"

	"github.com/toolhost/toolhost/internal/privilege"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
)

// maxStreams bounds the templates, sandboxes and requests of one worker together.
const maxStreams = 1 << 14

// Launched reports whether a worker started this process as its driver.
func Launched() bool { return protocol.Service.Launched() }

// ServeParent serves the worker that launched this process, through go-plugin, until
// the worker ends. Standard input is a pipe that the worker holds open and never writes.
func (s *Server) ServeParent() {
	ended := make(chan struct{}, 2)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		ended <- struct{}{}
	}()
	go func() {
		protocol.Service.Serve(s.methods())
		ended <- struct{}{}
	}()
	<-ended
}

// ServeGroup serves root and the members of a group at a socket, until ctx ends.
func (s *Server) ServeGroup(ctx context.Context, socket string, gid int) error {
	if err := makeFolder(filepath.Dir(socket)); err != nil {
		return err
	}
	if err := privilege.Fixed(socket, nil); err != nil {
		return fmt.Errorf("%w; put the socket in a folder that only root can write", err)
	}
	lock := flock.New(socket + ".lock")
	if locked, err := lock.TryLock(); !locked {
		return errors.Join(fmt.Errorf("another driver has %s; stop it, or choose another socket", socket), err)
	}
	defer lock.Close()
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is no socket; choose another path", socket)
	}
	_ = os.Remove(socket) // a driver that was killed has left it
	listener, err := privilege.Listen(socket, gid)
	if err != nil {
		return err
	}
	server := protocol.Service.NewServer(s.methods(), grpc.MaxConcurrentStreams(maxStreams))
	defer context.AfterFunc(ctx, server.Stop)()
	s.config.Logger.Info("listening", "socket", socket, "group", gid)
	if err := server.Serve(logged{listener, s}); ctx.Err() == nil {
		return err
	}
	return nil
}

// makeFolder makes one that every user can pass through, whatever the umask.
func makeFolder(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	return errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755))
}

// logged records who connects.
type logged struct {
	net.Listener
	server *Server
}

func (l logged) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		uid, _ := privilege.Peer(conn)
		l.server.config.Logger.Info("a worker connected", "uid", uid)
	}
	return conn, err
}
