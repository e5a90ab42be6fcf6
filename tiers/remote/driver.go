package remote

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"sync"
	"time"

	"github.com/toolhost/toolhost/internal/imageref"
	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/internal/workdir"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// controlTimeout bounds the wait for a driver that has stopped answering. A teardown can take a minute.
const controlTimeout = 2 * time.Minute

// A driver stands for one in the driver process.
type driver struct {
	*Client
	level  manifests.Tier
	opened protocol.Opened
	config sandbox.Config
	work   *workdir.Dir
}

var _ sandbox.Supplier = (*driver)(nil)

func (d *driver) Level() manifests.Tier { return d.level }
func (d *driver) Emulated() bool        { return d.opened.Emulated }
func (d *driver) Close() error          { return d.work.Remove() }

// Supply takes the driver's image if it has one. Any other is fetched and unpacked here, without root, and sent.
func (d *driver) Supply(ctx context.Context, tool *manifests.Tool) (images.Image, string, error) {
	var found protocol.Found
	err := d.ask(ctx, protocol.Find, protocol.Wanted{Name: tool.Run.Image, Pin: tool.ImageDigest}, &found)
	if err == nil && found.Root == "" {
		found, err = d.send(ctx, tool)
	}
	if failure, ok := errors.AsType[*tiers.Error](err); ok {
		err = errors.New(failure.Message)
	}
	found.Image.Root = found.Root
	return found.Image, found.Agent, err
}

func (d *driver) send(ctx context.Context, tool *manifests.Tool) (found protocol.Found, _ error) {
	own, err := images.Store{Dir: install.Dir(d.config.InstallDir), Logger: d.config.Logger}.ForTool(ctx, tool)
	if err != nil {
		return found, err
	}
	hash := sha256.New()
	if err := archive(hash, own.Root); err != nil {
		return found, err
	}
	if err = d.ask(ctx, protocol.Find, protocol.Wanted{Upload: fmt.Sprintf("sha256:%x", hash.Sum(nil))}, &found); err == nil && found.Root == "" {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		_, err = d.exchange(ctx, protocol.Upload, nil, []string{own.Root}, &found)
	}
	found.Image = own
	return found, err
}

// exchange opens a stream with a request and some folders, and reads the answer.
func (c *Client) exchange(ctx context.Context, method string, request any, folders []string, answer any) (pluginrpc.Stream, error) {
	stream, err := protocol.Service.Open(ctx, c.conn, method, request)
	for _, folder := range folders {
		if w := (protocol.Writer{Stream: stream}); err == nil {
			if err = archive(w, folder); err == nil {
				err = w.Close()
			}
		}
	}
	if err == nil || errors.Is(err, io.EOF) { // the driver has ended the stream, and says why next
		err = stream.ReceiveJSON(answer)
	}
	if err != nil {
		return stream, explain(ctx, err)
	}
	return stream, nil
}

// archive writes a folder as tar, in the same bytes each time.
func archive(to io.Writer, folder string) error {
	buffered := bufio.NewWriterSize(to, protocol.MaxChunk)
	w := tar.NewWriter(buffered)
	_, err := imageref.Walk(filepath.Dir(folder), filepath.Base(folder), func(entry *tar.Header, contents io.Reader) error {
		if entry.ModTime = entry.ModTime.Truncate(time.Second); contents == nil {
			entry.ModTime = time.Time{} // only a file's can matter, as to Python's compiled code
			return w.WriteHeader(entry)
		}
		if err := w.WriteHeader(entry); err != nil {
			return err
		}
		_, err := io.Copy(w, contents)
		return err
	})
	return errors.Join(err, w.Close(), buffered.Flush())
}

// A template is held in the driver by an open stream.
type template struct {
	*driver
	spec    protocol.Spec
	folders []string
	memory  int64

	mu   sync.Mutex
	id   string
	held context.Context // ends if the driver lets go of it
	end  context.CancelFunc
}

func (d *driver) Prepare(ctx context.Context, spec sandbox.Spec) (sandbox.Template, error) {
	t := &template{driver: d, spec: protocol.Spec{
		Level: d.level, Root: spec.Root, In: spec.In, Tmp: spec.Tmp, Out: spec.Out,
		Exec: spec.Exec, Memory: spec.Memory, CPU: spec.CPU, Processes: spec.Processes,
	}}
	for _, folder := range spec.Folders {
		switch {
		case folder.Target == sandbox.ToolDir && len(t.folders) == 0:
			t.folders = append(t.folders, folder.Source)
		case folder.Target == sandbox.CacheDir && len(t.folders) == 1:
			t.folders, t.spec.Code = append(t.folders, folder.Source), true
		case path.Dir(folder.Target) == sandbox.MountsDir:
			t.spec.Mounts = append(t.spec.Mounts, path.Base(folder.Target))
		default:
			return nil, fmt.Errorf("a driver process puts no folder at %s", folder.Target)
		}
	}
	made, err := t.prepare(ctx)
	if err != nil {
		return nil, err
	}
	t.memory = made.Memory
	return t, nil
}

func (t *template) prepare(ctx context.Context) (made protocol.Made, _ error) {
	// A service may have come back with emulation, which must never pass for the real thing.
	var opened protocol.Opened
	if err := t.ask(ctx, protocol.Open, t.level, &opened); err != nil {
		return made, err
	} else if opened.Emulated != t.opened.Emulated {
		return made, tiers.Errorf(tiers.TierUnavailable, "the driver has restarted with another kind of processor; restart the worker")
	}
	held, end := context.WithCancel(context.Background())
	spare := context.AfterFunc(ctx, end)
	stream, err := t.exchange(held, protocol.Prepare, t.spec, t.folders, &made)
	if !spare() {
		err = ctx.Err()
	}
	if err != nil {
		end()
		return made, err
	}
	go func() {
		defer end()
		_, _ = stream.Receive()
	}()
	t.id, t.held, t.end = made.ID, held, end
	return made, nil
}

// current returns the template's id. A service that has restarted is sent the template again.
func (t *template) current(ctx context.Context) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.held.Err() != nil {
		if _, err := t.prepare(ctx); err != nil {
			return "", err
		}
	}
	return t.id, nil
}

func (t *template) Memory() int64 { return t.memory }

// Stale implements [tiers.Perishable].
func (t *template) Stale(ctx context.Context) bool {
	id, err := t.current(ctx)
	var outcome protocol.Outcome
	return err == nil && t.ask(ctx, protocol.Control, protocol.Order{ID: id, Do: protocol.Stale}, &outcome) == nil && outcome.Stale
}

func (t *template) Close() error {
	defer t.end()
	if t.held.Err() != nil {
		return nil
	}
	_, err := t.order(protocol.Order{ID: t.id, Do: protocol.Close}, controlTimeout)
	return err
}

func (c *Client) order(order protocol.Order, timeout time.Duration) (outcome protocol.Outcome, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err = c.ask(ctx, protocol.Control, order, &outcome)
	return outcome, err
}
