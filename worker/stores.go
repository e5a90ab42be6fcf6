package worker

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/wire"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/internal/inflight"
	"github.com/toolhost/toolhost/worker/internal/objects"
	"github.com/toolhost/toolhost/worker/jobs"
)

// The defaults of a [StoreConfig].
const (
	DefaultStoreSize = 2 << 30
	DefaultKeep      = 24 * time.Hour
	DefaultLease     = 10 * time.Second
)

// maxStoreRequests bounds each endpoint's requests that wait for JetStream, as the host bounds calls.
const maxStoreRequests = 256

// StoreConfig sets up jobs, idempotency keys and the object store, which need JetStream.
// Size and Keep apply when the streams are made; after that they are the operator's to edit.
type StoreConfig struct {
	// Size is how many bytes of objects are held. Records get half as much again, and the queue an eighth.
	Size int64
	// Keep is how long an object, a job's result and an idempotency key last.
	Keep time.Duration
	// Lease is how long a worker may be silent before its jobs count as abandoned. Give every worker the same.
	Lease time.Duration
}

// stores is a worker's part in what outlasts a request.
type stores struct {
	objects       *objects.Store
	jobs          *jobs.Service
	inflight      inflight.Calls
	cancellations *nats.Subscription
}

// openStores adds their endpoints, and starts taking jobs.
func (w *Worker) openStores(config Config) (err error) {
	c := config.Stores
	if c.Size < 0 || c.Keep < 0 || c.Lease < 0 {
		return errors.New("the size of the stores, their time or the lease is negative")
	}
	size, keep := cmp.Or(c.Size, DefaultStoreSize), cmp.Or(c.Keep, DefaultKeep)
	w.objects = objects.New(w.conn, w.prefix, size, keep, w.host.LargestInput())
	w.endpoints = append(w.endpoints,
		w.storeEndpoint("submit", (*handler).submit), w.storeEndpoint("job", (*handler).job),
		w.storeEndpoint("cancel", (*handler).cancel), w.storeEndpoint("object", (*handler).object))
	if err := w.hearCancellations(); err != nil {
		return err
	}
	w.jobs, err = jobs.Start(w.calls, jobs.Config{
		Conn: w.conn, Host: w.host, Prefix: w.prefix, Worker: w.id, Alone: config.NoHandover,
		Objects: w.objects, Calls: &w.inflight, Logger: w.logger,
		Size: size / 2, Keep: keep, Lease: cmp.Or(c.Lease, DefaultLease),
	})
	if err != nil {
		_ = w.cancellations.Unsubscribe()
	}
	return err
}

// closeStores returns once the jobs that were running have ended. No handler may be left.
func (w *Worker) closeStores() {
	w.jobs.Wait()
	_ = w.cancellations.Unsubscribe() // it fails only if the connection is closed
}

// storeEndpoint answers <prefix>.<verb>.<name>, which may go on to a caller. What handle
// returns is the reply's body: bytes as they are, and any other value as JSON.
func (w *Worker) storeEndpoint(verb string, handle func(h *handler, address string, msg *nats.Msg) (any, error)) *endpoint {
	start := w.prefix + "." + verb + "."
	var waiting atomic.Int64
	return &endpoint{
		name: verb, subject: start + ">", group: queueGroup,
		caller: func(subject string) string {
			_, caller, _ := strings.Cut(subject[len(start):], ".")
			return caller
		},
		handle: func(h *handler, msg *nats.Msg) {
			defer waiting.Add(-1)
			if waiting.Add(1) > maxStoreRequests {
				h.reply.fail(tiers.Errorf(tiers.Busy, "this worker has too many requests waiting for JetStream; try again shortly"))
				return
			}
			body, err := handle(h, msg.Subject[len(start):], msg)
			if data, raw := body.([]byte); raw {
				h.reply.msg.Data = data
			} else if err == nil {
				h.reply.msg.Data, err = marshal(body)
			}
			if err != nil {
				h.reply.fail(tiers.AsError(err))
			}
		},
	}
}

// submit answers <prefix>.submit.<tool>, which takes all that a call does.
func (h *handler) submit(address string, msg *nats.Msg) (any, error) {
	req, failure := readRequest(address, msg)
	var o options
	if failure == nil {
		o, failure = readOptions(msg, &req)
	}
	if failure != nil {
		h.host.Refuse(req, failure)
		return nil, failure
	}
	job, repeated, err := h.jobs.Submit(h.ctx, req, o.key)
	if repeated {
		h.reply.set(wire.Repeated, "true")
	}
	return job, err
}

// job answers <prefix>.job.<id> with the job's status or, if the body asks, with what a call would have had.
func (h *handler) job(address string, msg *nats.Msg) (any, error) {
	id, caller, failure := splitAddress(address)
	if failure != nil {
		return nil, failure
	}
	switch wish := strings.TrimSpace(string(msg.Data)); wish {
	case "", "{}", "status":
		return h.jobs.Status(h.ctx, caller, id)
	case "result":
	default:
		return nil, tiers.Errorf(tiers.InvalidInput, `the body is %.40q; send none for the job's status, or the word result`, wish)
	}
	o, failure := readOptions(msg, &host.Request{})
	if failure != nil {
		return nil, failure
	}
	result, err := h.jobs.Result(h.ctx, caller, id)
	if result.ID != "" {
		h.reply.describe(result.Result)
	}
	if err != nil {
		return nil, err
	}
	return h.fit(h.ctx, caller, result, o.resultRef)
}

// cancel answers <prefix>.cancel.<id>. Every worker hears of it too, so for a plain call there is no more to do.
func (h *handler) cancel(address string, _ *nats.Msg) (any, error) {
	id, caller, failure := splitAddress(address)
	switch {
	case failure != nil:
		return nil, failure
	case wire.IsJobID(id):
		return h.jobs.Cancel(h.ctx, caller, id)
	default:
		return struct{}{}, nil
	}
}

// object answers <prefix>.object.put, get and delete.
func (h *handler) object(address string, msg *nats.Msg) (any, error) {
	verb, caller, failure := splitAddress(address)
	if failure == nil {
		failure = h.host.Permit(caller, "")
	}
	if failure != nil {
		return nil, failure
	}
	switch cursor := headerOf(msg, wire.Cursor); verb {
	case "put":
		size, err := strconv.ParseUint(cmp.Or(headerOf(msg, wire.Size), "0"), 10, 63)
		if err != nil {
			return nil, tiers.Errorf(tiers.InvalidInput, "header %s is not a number of bytes; send the whole object's size, or none if this is all of it", wire.Size)
		}
		return h.objects.PutPart(h.ctx, caller, cursor, int64(size), msg.Data)
	case "get":
		part, object, err := h.objects.GetPart(h.ctx, caller, refIn(msg), cursor)
		if object.Digest != "" && err == nil {
			h.reply.set(wire.Size, strconv.FormatInt(object.Size, 10))
			h.reply.set(wire.ObjectDigest, object.Digest)
		}
		if object.Cursor != "" {
			h.reply.set(wire.Cursor, object.Cursor)
		}
		return part, err
	case "delete":
		return struct{}{}, h.objects.Delete(h.ctx, caller, refIn(msg))
	default:
		return nil, tiers.Errorf(tiers.InvalidInput, "%.64q is nothing to do with an object; use put, get or delete", verb)
	}
}

func refIn(msg *nats.Msg) string { return strings.Trim(string(msg.Data), "\" \t\r\n") }

// headerOf ignores the case of names, which NATS does not.
func headerOf(msg *nats.Msg, name string) string {
	for other, values := range msg.Header {
		if strings.EqualFold(other, name) && len(values) > 0 {
			return strings.TrimSpace(values[0])
		}
	}
	return ""
}
