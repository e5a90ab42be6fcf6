// Package pluginrpc is what the services behind go-plugin have in common. Each
// of their gRPC messages is a google.protobuf.BytesValue, so no code is generated.
package pluginrpc

import (
	"context"
	"encoding/json"
	"math"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// window is fixed, as gRPC otherwise sends pings to size it, and each wakes the other process.
const window = 1 << 20

// A Service names a protocol. A change to its messages takes a new name.
type Service string

// Handshake is what go-plugin checks before the service is used.
func (s Service) Handshake() plugin.HandshakeConfig {
	return plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "TOOLHOST_SERVICE", MagicCookieValue: string(s)}
}

// Launched reports whether this process was started to provide the service.
func (s Service) Launched() bool { return os.Getenv(s.Handshake().MagicCookieKey) == string(s) }

// Methods are a service's handlers, by name.
type Methods struct {
	Unary   map[string]func(context.Context, []byte) ([]byte, error)
	Streams map[string]func(Stream) error
	// MaxMessage bounds a message that comes in. Zero means no bound.
	MaxMessage int
}

// NewServer returns a server of the methods.
func (s Service) NewServer(methods Methods, options ...grpc.ServerOption) *grpc.Server {
	if methods.MaxMessage == 0 {
		methods.MaxMessage = math.MaxInt32
	}
	server := grpc.NewServer(append(options, grpc.MaxRecvMsgSize(methods.MaxMessage),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(16*window))...)
	description := &grpc.ServiceDesc{ServiceName: string(s)}
	for name, handle := range methods.Unary {
		description.Methods = append(description.Methods, grpc.MethodDesc{MethodName: name,
			Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
				var request wrapperspb.BytesValue
				if err := decode(&request); err != nil {
					return nil, err
				}
				reply, err := handle(ctx, request.Value)
				return wrapperspb.Bytes(reply), err
			}})
	}
	for name, handle := range methods.Streams {
		description.Streams = append(description.Streams, grpc.StreamDesc{StreamName: name, ClientStreams: true, ServerStreams: true,
			Handler: func(_ any, stream grpc.ServerStream) error { return handle(Stream{stream}) }})
	}
	server.RegisterService(description, nil)
	return server
}

// Serve answers the process that launched this one, until that asks it to stop.
func (s Service) Serve(methods Methods) {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: s.Handshake(),
		Plugins:         s.Plugins(),
		GRPCServer:      func(options []grpc.ServerOption) *grpc.Server { return s.NewServer(methods, options...) },
		Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Error, Output: os.Stderr}),
	})
}

// Plugins has the service under its name. It dispenses as a [*grpc.ClientConn].
func (s Service) Plugins() plugin.PluginSet { return plugin.PluginSet{string(s): connection{}} }

type connection struct{ plugin.NetRPCUnsupportedPlugin }

func (connection) GRPCServer(*plugin.GRPCBroker, *grpc.Server) error { return nil }

func (connection) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

// DialOptions are those of every client.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithIdleTimeout(0), grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(16 * window)}
}

// Invoke calls a unary method.
func (s Service) Invoke(ctx context.Context, conn *grpc.ClientConn, method string, request []byte, options ...grpc.CallOption) ([]byte, error) {
	var reply wrapperspb.BytesValue
	err := conn.Invoke(ctx, "/"+string(s)+"/"+method, wrapperspb.Bytes(request), &reply, options...)
	return reply.Value, err
}

// Open starts a stream, which lasts until ctx ends, and sends its first message as JSON.
func (s Service) Open(ctx context.Context, conn *grpc.ClientConn, method string, first any) (Stream, error) {
	raw, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/"+string(s)+"/"+method)
	if err != nil {
		return Stream{}, err
	}
	stream := Stream{raw}
	_ = stream.SendJSON(first) // the cause of a failure comes with the next Receive
	return stream, nil
}

// A Stream is either end of a streaming method. One goroutine may send while another receives.
type Stream struct {
	raw interface {
		Context() context.Context
		SendMsg(any) error
		RecvMsg(any) error
	}
}

// Context ends with the stream.
func (s Stream) Context() context.Context { return s.raw.Context() }

// Send does not keep the message.
func (s Stream) Send(message []byte) error { return s.raw.SendMsg(wrapperspb.Bytes(message)) }

// Receive returns the next message.
func (s Stream) Receive() ([]byte, error) {
	var message wrapperspb.BytesValue
	err := s.raw.RecvMsg(&message)
	return message.Value, err
}

// SendJSON sends a value as one message.
func (s Stream) SendJSON(value any) error {
	message, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Send(message)
}

// ReceiveJSON reads one message into a value.
func (s Stream) ReceiveJSON(value any) error {
	message, err := s.Receive()
	if err != nil {
		return err
	}
	return json.Unmarshal(message, value)
}
