package server

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

const (
	// maxStaged bounds the folders of all templates together.
	maxStaged = 32 << 30
	// entryCost is what a file or a folder counts for, beside its contents.
	entryCost  = 4 << 10
	maxEntries = 100_001
	maxDepth   = 65
)

// A template is a spec that has been checked, with the driver's own copies of its folders.
type template struct {
	sandbox.Template
	lane   *lane
	spec   protocol.Spec
	image  images.Image
	module int64
	mounts []sandbox.Folder

	life  context.Context
	end   context.CancelFunc
	users sync.WaitGroup // added to only under Server.mu, while the template has an id
	gone  chan struct{}
	err   error // of closing it; set before gone is closed
}

func (s *Server) prepare(ctx context.Context, spec protocol.Spec, stream pluginrpc.Stream) (err error) {
	t := &template{spec: spec, gone: make(chan struct{})}
	defer close(t.gone)
	t.life, t.end = context.WithCancel(ctx)
	defer t.end()
	if t.lane, err = s.lane(ctx, spec.Level); err != nil {
		return err
	}
	image, found, err := s.images.Named(spec.Root)
	if t.image = image; err != nil || !found {
		return cmp.Or(err, refuse("it has no image %.100q", spec.Root))
	}
	dir, err := os.MkdirTemp(t.lane.workDir, "sent-")
	if err != nil {
		return err
	}
	st := &staging{server: s, dir: dir}
	defer st.remove()
	folders, err := st.receive(stream, t)
	if err != nil {
		return err
	}
	if t.mounts, err = s.check(&spec, t.image, t.module); err != nil {
		return err
	}
	agent, err := s.images.Dir.Agent(ctx, s.config.Logger)
	if err != nil {
		return err
	}
	t.Template, err = t.lane.Prepare(ctx, sandbox.Spec{
		Root: t.image.Root, Agent: agent, Folders: append(folders, t.mounts...),
		In: spec.In, Tmp: spec.Tmp, Out: spec.Out, Exec: spec.Exec, Memory: spec.Memory, CPU: spec.CPU, Processes: spec.Processes,
	})
	if err != nil {
		return err
	}
	id, forget := keep(s, s.templates, t)
	if err = stream.SendJSON(protocol.Made{ID: id, Memory: t.Memory()}); err == nil {
		<-t.life.Done()
	}
	t.end()
	forget()
	t.users.Wait()
	t.err = t.Close()
	return err
}

// use returns a template that stays open until users.Done, or nil.
func (s *Server) use(id string) *template {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.templates[id]
	if t != nil {
		t.users.Add(1)
	}
	return t
}

// A staging is the folder that one template's files are written to. Only root can reach it.
type staging struct {
	server *Server
	dir    string
	size   int64
}

func (st *staging) receive(stream pluginrpc.Stream, t *template) ([]sandbox.Folder, error) {
	ceilings := st.server.config.Policy().Ceilings
	maxModule := cmp.Or(ceilings.Module, manifests.DefaultMaxModule)
	tool := sandbox.Folder{Source: filepath.Join(st.dir, "tool"), Target: sandbox.ToolDir}
	if err := st.unpack(&protocol.Reader{Stream: stream}, tool.Source, max(maxModule, cmp.Or(ceilings.Folder, manifests.DefaultMaxFolder))); err != nil {
		return nil, err
	}
	if info, err := os.Stat(filepath.Join(tool.Source, path.Base(sandbox.ModulePath))); err == nil {
		t.module = min(info.Size(), maxModule)
	}
	if !t.spec.Code {
		return []sandbox.Folder{tool}, nil
	}
	code := sandbox.Folder{Source: filepath.Join(st.dir, "code"), Target: sandbox.CacheDir}
	return []sandbox.Folder{tool, code}, st.unpack(&protocol.Reader{Stream: stream}, code.Source, 16<<20+16*t.module)
}

// unpack writes plain files and folders, which every user can read and only root can change.
func (st *staging) unpack(from io.Reader, dir string, ceiling int64) error {
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive, room := tar.NewReader(from), ceiling
	for range maxEntries + 1 {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, io.LimitReader(from, protocol.MaxChunk))
			return err
		} else if err != nil {
			return err
		}
		name := strings.TrimPrefix(entry.Name, "./")
		switch {
		case entry.Typeflag != tar.TypeDir && entry.Typeflag != tar.TypeReg || !filepath.IsLocal(name) || strings.Count(name, "/") > maxDepth:
			return refuse("%.100q is not a plain file inside the tool's folder", entry.Name)
		case entry.Size < 0 || entry.Size > room:
			return refuse("the tool's folder is over %s; raise ceilings.folder in its policy", units.Size(ceiling))
		case !st.reserve(entry.Size + entryCost):
			return errors.New("the driver already holds " + units.Size(maxStaged) + " of tools' folders")
		}
		if room -= entry.Size; name != "." {
			if err := write(root, name, entry, archive); err != nil {
				return err
			}
		}
	}
	return refuse("the tool's folder has more than %d files", maxEntries)
}

func write(root *os.Root, name string, entry *tar.Header, contents io.Reader) error {
	if entry.Typeflag == tar.TypeDir {
		return errors.Join(root.Mkdir(name, 0o755), root.Chmod(name, 0o755))
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return errors.Join(err, file.Chmod(0o644|fs.FileMode(entry.Mode&0o111)), file.Close())
}

func (st *staging) reserve(size int64) bool {
	s := st.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.staged+size > maxStaged {
		return false
	}
	s.staged, st.size = s.staged+size, st.size+size
	return true
}

func (st *staging) remove() {
	if err := os.RemoveAll(st.dir); err != nil {
		st.server.config.Logger.Error("a tool's folder was not removed", "error", err)
	}
	st.reserve(-st.size)
}
