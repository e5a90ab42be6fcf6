package egress

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"
	"unsafe"
)

//go:wasmimport toolhost_v1 http_request
//go:noescape
func httpRequest(request unsafe.Pointer, length, timeoutMilliseconds uint32, buffer unsafe.Pointer, room uint32) (unread uint32)

func init() {
	// DefaultTransport keeps its type, which libraries assert.
	if standard, ok := http.DefaultTransport.(*http.Transport); ok {
		standard.RegisterProtocol("http", Transport{})
		standard.RegisterProtocol("https", Transport{})
	}
	http.DefaultClient.Transport = Transport{}
	warm()
}

// warm makes a request of nobody, so that what net/http sets up on first use is in the snapshot.
func warm() {
	client := http.Client{Transport: rehearsal{}}
	if request, err := http.NewRequest(http.MethodGet, "https://warm.invalid/a?b=c", nil); err == nil {
		request.Header.Set("Accept", "*/*")
		if r, err := client.Do(request); err == nil {
			_, _ = io.ReadAll(r.Body)
			r.Body.Close()
		}
	}
}

type rehearsal struct{}

func (rehearsal) RoundTrip(request *http.Request) (*http.Response, error) {
	encode(nil, request, nil)
	return decode(request, put(put(put(put(put(nil, "200"), ""), "{}"), "Date"), "today"))
}

var (
	// turn is held until a response has been read, as the host keeps only the last.
	turn sync.Mutex
	// scratch takes a small request, and then the start of the response, which for most is all of it.
	scratch [4 << 10]byte
)

func roundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		var err error
		body, err = io.ReadAll(request.Body)
		if request.Body.Close(); err != nil {
			return nil, err
		}
	}
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	var timeout time.Duration
	if deadline, ok := request.Context().Deadline(); ok {
		timeout = min(max(time.Until(deadline)/time.Millisecond, 1), math.MaxInt32)
	}
	turn.Lock()
	defer turn.Unlock()
	message := encode(scratch[:0], request, body)
	size := httpRequest(unsafe.Pointer(&message[0]), uint32(len(message)), uint32(timeout), unsafe.Pointer(&scratch), uint32(len(scratch)))
	answer := make([]byte, size)
	if rest := answer[copy(answer, scratch[:]):]; len(rest) > 0 {
		httpRequest(nil, 0, 0, unsafe.Pointer(&rest[0]), uint32(len(rest)))
	}
	return decode(request, answer)
}

// put adds a string to a message, after its length.
func put[T string | []byte](message []byte, text T) []byte {
	return append(binary.LittleEndian.AppendUint32(message, uint32(len(text))), text...)
}

func encode(message []byte, request *http.Request, body []byte) []byte {
	// This leaves out the user, of which a client has made a header, and costs less than URL.String.
	u := request.URL
	message = put(put(message, request.Method), u.Scheme+"://"+u.Host+rooted(u.RequestURI()))
	message = put(message, body)
	if request.Host != "" && request.Host != u.Host {
		message = put(put(message, "Host"), request.Host)
	}
	for name, values := range request.Header {
		for _, value := range values {
			message = put(put(message, name), value)
		}
	}
	return message
}

// rooted keeps a path that was built without its slash from becoming part of the host.
func rooted(path string) string {
	if path[0] != '/' {
		return "/" + path
	}
	return path
}

// A received is a response and its parts, in one allocation: each page that a call writes must be restored.
type received struct {
	response http.Response
	body     content
	values   [8]string
}

type content struct{ bytes.Reader }

func (*content) Close() error { return nil }

// decode keeps answer, which nothing may then change.
func decode(request *http.Request, answer []byte) (*http.Response, error) {
	next := func() []byte {
		end := 4 + binary.LittleEndian.Uint32(answer)
		text := answer[4:end:end]
		answer = answer[end:]
		return text
	}
	status, failure, body := next(), next(), next()
	if len(failure) > 0 {
		return nil, &Error{Kind: string(failure), Message: string(body)}
	}
	all := new(received)
	all.body.Reset(body)
	r := &all.response
	r.Proto, r.ProtoMajor, r.ProtoMinor = "HTTP/1.1", 1, 1
	r.Request, r.Header, r.Body, r.ContentLength = request, http.Header{}, &all.body, int64(len(body))
	r.StatusCode, _ = strconv.Atoi(view(status))
	r.Status = view(status) + " " + http.StatusText(r.StatusCode)
	values, last := all.values[:0], ""
	for first := 0; len(answer) > 0; {
		name, value := view(next()), view(next()) // the broker's names are canonical, and in order
		if name != last {
			first, last = len(values), name
		}
		values = append(values, value)
		r.Header[name] = values[first:len(values):len(values)]
	}
	if request.Method == http.MethodHead {
		var err error
		if r.ContentLength, err = strconv.ParseInt(r.Header.Get("Content-Length"), 10, 64); err != nil {
			r.ContentLength = -1
		}
	}
	return r, nil
}

func view(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }
