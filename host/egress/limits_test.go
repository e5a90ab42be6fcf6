package egress_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolhost/toolhost/host/egress"
	"github.com/toolhost/toolhost/tiers"
)

// repeat writes head and then text until the broker hangs up.
func repeat(w http.ResponseWriter, head, text string) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	block := strings.Repeat(text, 1000)
	for _, err := io.WriteString(conn, head); err == nil; {
		_, err = io.WriteString(conn, block)
	}
}

func TestEndlessAndCompressedResponses(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\n"
	bomb, small := compressed(gzip.NewWriter, strings.Repeat("0", 8<<20)), compressed(gzip.NewWriter, "plain")
	r := newRig(t, anything, "egress: {limits: {received: 256KiB}}", func(w http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case "/body":
			repeat(w, ok+"\r\n", "x")
		case "/chunks":
			repeat(w, ok+"Transfer-Encoding: chunked\r\n\r\n", "1\r\nx\r\n")
		case "/header":
			repeat(w, ok, "A: b\r\n")
		case "/interim":
			repeat(w, "", "HTTP/1.1 103 Early Hints\r\n\r\n")
		case "/nothing":
			repeat(w, ok+"Content-Encoding: gzip\r\n\r\n"+small[:10], "\x00\x00\x00\xff\xff") // empty blocks
		case "/announced":
			raw(w, ok+"Content-Length: 999999999999\r\n\r\n")
		case "/upgrade":
			raw(w, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		case "/short":
			w.Header().Set("Content-Length", "9")
			fmt.Fprint(w, "half")
		default:
			w.Header().Set("Content-Encoding", request.URL.RawQuery)
			fmt.Fprint(w, map[string]string{"/bomb": bomb, "/small": small, "/cut": small[:len(small)-3], "/not": "not compressed at all"}[request.URL.Path])
		}
	})
	for _, path := range []string{"/body", "/chunks", "/nothing", "/announced", "/bomb?gzip"} {
		if decision := r.wantFailure(get(api+path), tiers.HTTPLimit, "egress.limits.received"); decision.Received > 512<<10 {
			t.Errorf("%s: %d bytes were held", path, decision.Received)
		}
	}
	r.wantFailure(get(api+"/header"), tiers.HTTPLimit, "64 KiB")
	r.wantFailure(get(api+"/interim"), tiers.HTTPLimit, "64 KiB")
	r.wantFailure(get(api+"/upgrade"), tiers.HTTPFailed, "another protocol")
	for _, path := range []string{"/short", "/cut?gzip", "/not?gzip", "/not?deflate"} {
		r.wantFailure(get(api+path), tiers.HTTPFailed, "cut short")
	}
	r.want(get(api+"/empty?gzip"), "")
	for path, want := range map[string]string{"/small?gzip": "plain", "/not?br": "not compressed at all"} {
		response, _ := r.do(get(api + path))
		named := slices.ContainsFunc(response.Header, func(f tiers.HTTPField) bool { return f.Name == "Content-Encoding" })
		if string(response.Body) != want || named != (path == "/not?br") {
			t.Errorf("%s: got %+v", path, response)
		}
	}
}

func TestAnEmptyBodyThatIsMarkedAsCompressed(t *testing.T) {
	r := newRig(t, anything, "", func(w http.ResponseWriter, request *http.Request) {
		chunks := map[string]string{"/empty": "0\r\n\r\n", "/cut": "2\r\n\x1f\x8b\r\n0\r\n\r\n"}[request.URL.Path]
		raw(w, "HTTP/1.1 202 Accepted\r\nConnection: close\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"+chunks)
	})
	r.want(post(api+"/empty", "{}"), "")
	r.wantFailure(get(api+"/cut"), tiers.HTTPFailed, "cut short")
}

func TestSlowResponses(t *testing.T) {
	t.Parallel()
	var waiting atomic.Int64
	r := newRig(t, anything, "egress: {limits: {timeout: 100ms}}", func(w http.ResponseWriter, request *http.Request) {
		waiting.Add(1)
		defer waiting.Add(-1)
		for request.Context().Err() == nil {
			if time.Sleep(5 * time.Millisecond); request.URL.Path == "/drip" {
				fmt.Fprint(w, "x")
				_ = http.NewResponseController(w).Flush()
			}
		}
	})
	r.wantFailure(get(api+"/silent"), tiers.HTTPTimeout, "within 100ms; the operator can raise egress.limits.timeout")
	r.wantFailure(get(api+"/drip"), tiers.HTTPTimeout, "egress.limits.timeout")
	r.wantFailure(tiers.HTTPRequest{URL: api, Timeout: time.Hour}, tiers.HTTPTimeout, "within 100ms")
	r.wantFailure(tiers.HTTPRequest{URL: api, Timeout: 20 * time.Millisecond}, tiers.HTTPTimeout, "the 20ms that the tool allowed")

	r.setPolicy("")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if response := r.broker.Open(r.tool, nil).Do(ctx, get(api+"/drip")); !strings.Contains(string(response.Body), "the call ended") {
		t.Errorf("got %q", response.Body)
	}
	eventually(t, "the server sees each connection end", func() bool { return waiting.Load() == 0 })
}

func TestLimitsAreForTheWholeCall(t *testing.T) {
	r := newRig(t, anything, "egress: {limits: {requests: 8, sent: 25KiB, received: 25KiB}}", func(w http.ResponseWriter, request *http.Request) {
		if request.Method == "GET" {
			fmt.Fprint(w, strings.Repeat("x", 10<<10))
		}
	})
	// inParallel returns how many got an answer.
	inParallel := func(count int, request func() tiers.HTTPRequest) (answered int64) {
		c := r.broker.Open(r.tool, nil)
		var all sync.WaitGroup
		for range count {
			all.Go(func() {
				if response := c.Do(t.Context(), request()); response.Failure == "" {
					atomic.AddInt64(&answered, 1)
				} else if response.Failure != tiers.HTTPLimit {
					t.Errorf("got %s", response.Body)
				}
			})
		}
		all.Wait()
		if d := c.Decisions(); count > 8 && (len(d) != 9 || !slices.ContainsFunc(d, func(d egress.Decision) bool { return d.More == count-9 && !d.Allowed })) {
			t.Errorf("the record is %+v", d)
		}
		return answered
	}
	if answered := inParallel(200, func() tiers.HTTPRequest { return post(api, "") }); answered != 8 || len(r.arrived()) != 8 {
		t.Errorf("%d of 200 were answered", answered)
	}
	for _, request := range []func() tiers.HTTPRequest{
		func() tiers.HTTPRequest { return post(api, strings.Repeat("x", 10<<10)) },
		func() tiers.HTTPRequest { return get(api) },
	} {
		if answered := inParallel(5, request); answered > 2 {
			t.Errorf("%d of 10 KiB each fitted in 25 KiB", answered)
		}
		call := r.broker.Open(r.tool, nil)
		for i, want := range []tiers.HTTPFailure{"", "", tiers.HTTPLimit} {
			if response := call.Do(t.Context(), request()); response.Failure != want {
				t.Errorf("request %d got %q", i, response.Failure)
			}
		}
	}
	r.arrived()
	if r.wantFailure(post(api, strings.Repeat("x", 26<<10)), tiers.HTTPLimit, "egress.limits.sent"); len(r.arrived()) > 0 {
		t.Error("part of it was sent")
	}
}

func TestConnections(t *testing.T) {
	var drop atomic.Bool
	r := newRig(t, anything, "", func(w http.ResponseWriter, request *http.Request) {
		switch {
		case drop.Swap(false):
			panic(http.ErrAbortHandler)
		case request.URL.Path == "/echo":
			_ = http.NewResponseController(w).EnableFullDuplex()
			_, _ = io.Copy(w, request.Body)
		default:
			fmt.Fprint(w, "ok")
		}
	})
	wantDials := func(want int) {
		t.Helper()
		if _, dialled := r.Asked(); len(dialled) != want {
			t.Fatalf("%d connections were made, want %d", len(dialled), want)
		}
	}
	r.want(get(api), "ok")
	r.want(post(api, "x"), "ok")
	if response, _ := r.do(tiers.HTTPRequest{Method: "HEAD", URL: api}); !slices.Contains(response.Header, tiers.HTTPField{Name: "Content-Length", Value: "2"}) {
		t.Errorf("HEAD: %+v", response)
	}
	wantDials(1)
	r.tool.Name = "another"
	r.want(get(api), "ok")
	wantDials(2)

	r.TLS.CloseClientConnections()
	r.want(post(api, "x"), "ok")
	wantDials(3)

	drop.Store(true)
	if response, _ := r.do(get(api)); string(response.Body) != "ok" || len(r.arrived()) != 2 {
		t.Errorf("a GET on a dropped connection: %q", response.Body)
	}
	drop.Store(true)
	if r.wantFailure(post(api, "x"), tiers.HTTPFailed, "cut short"); len(r.arrived()) != 1 {
		t.Error("a POST was sent again")
	}

	large := strings.Repeat("0123456789", 700_000)
	r.want(post(api+"/echo", large), large)
	r.want(post(api+"/unread", large), "ok")
	r.want(get(api), "ok")
}
