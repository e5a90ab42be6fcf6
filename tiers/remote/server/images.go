package server

import (
	"context"
	"path/filepath"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/pluginrpc"
	"github.com/toolhost/toolhost/tiers/remote/internal/protocol"
)

func (s *Server) find(ctx context.Context, wanted protocol.Wanted) (protocol.Found, error) {
	image, found, err := s.images.Uploaded(wanted.Upload)
	if wanted.Upload == "" {
		image, found, err = s.images.Installed(ctx, wanted.Name, wanted.Pin)
	}
	if err != nil || !found {
		return protocol.Found{}, err
	}
	return s.describe(ctx, image)
}

func (s *Server) describe(ctx context.Context, image images.Image) (protocol.Found, error) {
	agent, err := s.images.Dir.Agent(ctx, s.config.Logger)
	return protocol.Found{Image: image, Root: image.Name(), Agent: filepath.Base(filepath.Dir(agent))}, err
}

func (s *Server) upload(ctx context.Context, _ struct{}, stream pluginrpc.Stream) error {
	select {
	case s.uploading <- struct{}{}:
		defer func() { <-s.uploading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	image, err := s.images.Upload(ctx, &protocol.Reader{Stream: stream})
	if err != nil {
		return err
	}
	found, err := s.describe(ctx, image)
	if err != nil {
		return err
	}
	return stream.SendJSON(found)
}
