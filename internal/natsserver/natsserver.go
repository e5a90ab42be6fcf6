// Package natsserver runs a NATS server inside this process.
package natsserver

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// maxPayload leaves it to the host's ceilings to refuse a call: 8 MiB of text can take six times that as JSON.
const maxPayload = 64 << 20

// Start starts a server and returns once it accepts connections. It has JetStream if
// options names a StoreDir. Options are completed in place; logger gets the server's warnings.
func Start(options *server.Options, logger *slog.Logger) (*server.Server, error) {
	options.NoSigs = true
	if options.StoreDir != "" {
		options.JetStream, options.DisableJetStreamBanner = true, true
	}
	if options.MaxPayload == 0 {
		options.MaxPayload, options.MaxPending = maxPayload, 4*maxPayload
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	log := &serverLog{logger: logger, fatal: make(chan error, 1)}
	s.SetLogger(log, false, false)
	s.Start()
	select {
	case err = <-log.fatal:
	default:
		if s.ReadyForConnections(30 * time.Second) {
			return s, nil
		}
		err = errors.New("the embedded NATS server did not start")
	}
	Stop(s)
	return nil, err
}

// Stop returns once s has stopped.
func Stop(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

// serverLog keeps the fatal error that the server only logs, such as a port in use.
type serverLog struct {
	logger *slog.Logger
	fatal  chan error
}

func (l *serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
	}
}

func (l *serverLog) Errorf(format string, args ...any) {
	l.logger.Warn("NATS server", "error", fmt.Sprintf(format, args...))
}

// Warnf goes to the debug level, as the server warns of the large payload at each start.
func (l *serverLog) Warnf(format string, args ...any) {
	l.logger.Debug("NATS server", "warning", fmt.Sprintf(format, args...))
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}
