package worker

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
)

const (
	serviceName = "toolhost"
	// serviceVersion is the protocol's.
	serviceVersion = "1.0.0"
)

func (e *endpoint) count(took time.Duration, err error) {
	e.requests.Add(1)
	e.nanoseconds.Add(int64(took))
	if err == nil {
		return
	}
	e.errors.Add(1)
	// Whoever may ask for figures sees this, and a call's message can quote another caller's data.
	text := err.Error()
	if failure, ok := err.(*tiers.Error); ok { //nolint:errorlint // never wrapped
		text = string(failure.Code)
	}
	e.lastError.Store(&text)
}

func (e *endpoint) stats() *micro.EndpointStats {
	stats := &micro.EndpointStats{
		Name: e.name, Subject: e.subject, QueueGroup: e.group,
		NumErrors:      int(e.errors.Load()),
		NumRequests:    int(e.requests.Load()),
		ProcessingTime: time.Duration(e.nanoseconds.Load()),
	}
	stats.AverageProcessingTime = stats.ProcessingTime / time.Duration(max(1, stats.NumRequests))
	if last := e.lastError.Load(); last != nil {
		stats.LastError = *last
	}
	return stats
}

// answerDiscovery subscribes to $SRV.PING, INFO and STATS, each for all services, this one's name and this worker.
func (w *Worker) answerDiscovery() error {
	for _, verb := range []micro.Verb{micro.PingVerb, micro.InfoVerb, micro.StatsVerb} {
		for _, scope := range [][2]string{{}, {serviceName}, {serviceName, w.id}} {
			subject, err := micro.ControlSubject(verb, scope[0], scope[1])
			if err != nil {
				return err
			}
			err = w.keep(w.conn.Subscribe(subject, func(msg *nats.Msg) {
				if !strings.HasPrefix(msg.Reply, "_INBOX") && !wire.MayReply(msg.Reply, "") {
					return // the subject names no caller, so any inbox will do, but nothing else
				}
				if body, err := json.Marshal(w.discovery(verb)); err == nil {
					_ = msg.Respond(body) // an asker that is gone needs no answer
				}
			}))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Worker) discovery(verb micro.Verb) any {
	identity := micro.ServiceIdentity{
		Name: serviceName, ID: w.id, Version: serviceVersion, Metadata: map[string]string{"prefix": w.prefix},
	}
	switch verb {
	case micro.InfoVerb:
		info := micro.Info{ServiceIdentity: identity, Type: micro.InfoResponseType, Description: "Runs AI agents' tools in sandboxes."}
		for _, e := range w.endpoints {
			info.Endpoints = append(info.Endpoints, micro.EndpointInfo{Name: e.name, Subject: e.subject, QueueGroup: e.group})
		}
		return info
	case micro.StatsVerb:
		stats := micro.Stats{ServiceIdentity: identity, Type: micro.StatsResponseType, Started: w.started}
		for _, e := range w.endpoints {
			stats.Endpoints = append(stats.Endpoints, e.stats())
		}
		return stats
	default:
		return micro.Ping{ServiceIdentity: identity, Type: micro.PingResponseType}
	}
}
