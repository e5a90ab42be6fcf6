// Package server is the driver process: the only part of a worker that keeps root.
// It believes nothing that a worker says. It takes no path from one, reaches no
// registry for one, and does not read what passes between a worker and a sandbox.
package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/privilege"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
	"github.com/toolhost/toolhost/tiers/sandbox"
)

// Config sets up a [Server]. Open is required.
type Config struct {
	// Open starts a tier, when a worker first asks for it. The server uses only its driver.
	Open func(context.Context, manifests.Tier) (*sandbox.Tier, error)
	// Policy returns the policy in force. Nil means the zero one.
	Policy func() *policy.Policy
	// Worker is the user whom the server serves, or nil if that may be anyone but root.
	Worker *privilege.Account
	// InstallDir is where `toolhost setup` put the images. Empty means its default.
	InstallDir string
	// Memory is the most that one tier's sandboxes may take together. Zero means twice its pool's.
	Memory int64
	// MaxInput and MaxFileBytes hold where the policy sets no ceiling. Zero means 8 MiB and 256 MiB.
	MaxInput, MaxFileBytes int64
	// View, if set, refreshes the worker's view of the files, and returns the thread that is in it.
	View func() (thread string, err error)
	// Logger is told of refusals and failures. Nil is quiet.
	Logger *slog.Logger
}

// A Server runs drivers for workers.
type Server struct {
	config Config
	images images.Store
	life   context.Context
	end    context.CancelFunc
	// requests counts those in progress, streams included.
	requests sync.WaitGroup
	// uploading holds a token for an image that is being received.
	uploading chan struct{}

	opening sync.Mutex
	lanes   map[manifests.Tier]*lane // guarded by opening

	mu        sync.Mutex // guards these, and the memory of each lane
	templates map[string]*template
	boxes     map[string]*box
	staged    int64 // bytes of the templates' folders
}

// A lane is one tier's driver.
type lane struct {
	sandbox.Driver
	tier         *sandbox.Tier
	workDir      string
	pool, memory int64 // what a worker is told to use, and what is left
}

// New returns a server that has started nothing.
func New(config Config) *Server {
	if config.Policy == nil {
		config.Policy = func() *policy.Policy { return &policy.Policy{} }
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.MaxInput, config.MaxFileBytes = cmp.Or(config.MaxInput, 8<<20), cmp.Or(config.MaxFileBytes, 256<<20)
	s := &Server{
		config: config, images: images.Store{Dir: install.Dir(config.InstallDir), Logger: config.Logger}, uploading: make(chan struct{}, 1),
		lanes: map[manifests.Tier]*lane{}, templates: map[string]*template{}, boxes: map[string]*box{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

func (s *Server) methods() pluginrpc.Methods {
	return pluginrpc.Methods{
		MaxMessage: 2 * protocol.MaxChunk,
		Unary: map[string]func(context.Context, []byte) ([]byte, error){
			protocol.Open: unary(s, s.open), protocol.Find: unary(s, s.find), protocol.Control: unary(s, s.control), protocol.View: unary(s, s.view),
		},
		Streams: map[string]func(pluginrpc.Stream) error{
			protocol.Upload: streaming(s, s.upload), protocol.Prepare: streaming(s, s.prepare), protocol.Start: streaming(s, s.start),
		},
	}
}

func unary[Request, Answer any](s *Server, handle func(context.Context, Request) (Answer, error)) func(context.Context, []byte) ([]byte, error) {
	return func(ctx context.Context, message []byte) (reply []byte, _ error) {
		err := s.serve(ctx, message, func(ctx context.Context, decode func(any) error) error {
			var request Request
			if err := decode(&request); err != nil {
				return err
			}
			answer, err := handle(ctx, request)
			if err == nil {
				reply, err = json.Marshal(answer)
			}
			return err
		})
		return reply, err
	}
}

func streaming[Request any](s *Server, handle func(context.Context, Request, pluginrpc.Stream) error) func(pluginrpc.Stream) error {
	return func(stream pluginrpc.Stream) error {
		message, err := stream.Receive()
		if err != nil {
			return err
		}
		return s.serve(stream.Context(), message, func(ctx context.Context, decode func(any) error) error {
			var request Request
			if err := decode(&request); err != nil {
				return err
			}
			return handle(ctx, request, stream)
		})
	}
}

// serve runs a request under a context that also ends with the server.
func (s *Server) serve(ctx context.Context, message []byte, handle func(context.Context, func(any) error) error) error {
	s.mu.Lock()
	if s.life.Err() != nil {
		s.mu.Unlock()
		return status.Error(codes.Unavailable, "it is stopping")
	}
	s.requests.Add(1)
	s.mu.Unlock()
	defer s.requests.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	err := handle(ctx, func(request any) error { return json.Unmarshal(message, request) })
	if denial, ok := errors.AsType[refusal](err); ok {
		s.config.Logger.Warn("the driver refused a request", "reason", string(denial))
		return status.Error(codes.PermissionDenied, string(denial))
	} else if err != nil {
		return status.Errorf(codes.FailedPrecondition, "%.2000s", tiers.AsError(err).Message)
	}
	return nil
}

// A refusal is of what the policy does not allow.
type refusal string

func (r refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

func (s *Server) open(ctx context.Context, level manifests.Tier) (protocol.Opened, error) {
	l, err := s.lane(ctx, level)
	if err != nil {
		return protocol.Opened{}, err
	}
	return protocol.Opened{Emulated: l.Emulated(), Memory: l.pool}, nil
}

// lane starts a tier if need be. After a failure the next request tries again.
func (s *Server) lane(ctx context.Context, level manifests.Tier) (*lane, error) {
	if err := checkLevel(s.config.Policy(), level); err != nil {
		return nil, err
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if l := s.lanes[level]; l != nil {
		return l, nil
	}
	tier, err := s.config.Open(ctx, level)
	if err != nil {
		return nil, err
	}
	l := &lane{tier: tier}
	l.Driver, l.workDir, l.pool = tier.Driver()
	// A pool counts neither its calls' files nor the sandboxes that compile.
	l.memory = cmp.Or(s.config.Memory, max(2*l.pool, l.pool+2<<30))
	l.pool = min(l.pool, l.memory)
	s.lanes[level] = l
	return l, nil
}

func (s *Server) view(context.Context, struct{}) (viewed protocol.Viewed, err error) {
	if s.config.View != nil {
		viewed.Thread, err = s.config.View()
	}
	return viewed, err
}

// keep gives something a random id, until forget is called.
func keep[T any](s *Server, all map[string]*T, one *T) (id string, forget func()) {
	id = rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	all[id] = one
	return id, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(all, id)
	}
}

// Close destroys every sandbox and closes the drivers. No worker may still be connected.
func (s *Server) Close() (err error) {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.requests.Wait()
	for _, l := range s.lanes {
		err = errors.Join(err, l.tier.Close())
	}
	return err
}
