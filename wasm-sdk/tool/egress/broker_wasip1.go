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
}

var (
	// turn is held until a response has been read, as the host keeps only the last.
	turn sync.Mutex
	// scratch takes the start of a response, which for most is all of it.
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
	url := *request.URL
	url.User = nil // a client has made a header of it
	address := url.String()

	// A message is a row of strings, each after its length.
	message := put(put(put(make([]byte, 0, 256+len(body)), request.Method), address), body)
	if request.Host != "" && request.Host != url.Host {
		message = put(put(message, "Host"), request.Host)
	}
	for name, values := range request.Header {
		for _, value := range values {
			message = put(put(message, name), value)
		}
	}
	turn.Lock()
	defer turn.Unlock()
	size := httpRequest(unsafe.Pointer(&message[0]), uint32(len(message)), uint32(timeout), unsafe.Pointer(&scratch), uint32(len(scratch)))
	answer := make([]byte, size)
	if rest := answer[copy(answer, scratch[:]):]; len(rest) > 0 {
		httpRequest(nil, 0, 0, unsafe.Pointer(&rest[0]), uint32(len(rest)))
	}
	return response(request, answer)
}

func put[T string | []byte](message []byte, text T) []byte {
	return append(binary.LittleEndian.AppendUint32(message, uint32(len(text))), text...)
}

func response(request *http.Request, answer []byte) (*http.Response, error) {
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
	r := &http.Response{
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{}, Request: request,
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}
	r.StatusCode, _ = strconv.Atoi(string(status))
	r.Status = string(status) + " " + http.StatusText(r.StatusCode)
	for len(answer) > 0 {
		name, value := string(next()), string(next()) // the broker's names are canonical
		r.Header[name] = append(r.Header[name], value)
	}
	if request.Method == http.MethodHead {
		var err error
		if r.ContentLength, err = strconv.ParseInt(r.Header.Get("Content-Length"), 10, 64); err != nil {
			r.ContentLength = -1
		}
	}
	return r, nil
}
