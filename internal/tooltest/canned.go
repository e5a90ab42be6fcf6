package tooltest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/toolhost/toolhost/internal/yamlfile"
)

// A reply is the canned answer to one request.
type reply struct {
	request string // as requestLine spells it
	sent    string // what the request's body must contain
	status  int
	header  http.Header
	body    []byte
}

func parseReply(v yamlfile.Value, read fileReader) reply {
	f := v.Fields("method", "url", "sent", "status", "headers", "body", "json", "file")
	r := reply{sent: f["sent"].String(), header: http.Header{}, status: http.StatusOK}
	address, err := url.Parse(f["url"].Required("give the address that the tool asks for").String())
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		f["url"].Failf("write the whole address, such as https://api.example.com/v1/items")
		return r
	}
	r.request = requestLine(f["method"].String(), address)
	if f["status"].IsSet() {
		if r.status, _ = strconv.Atoi(f["status"].String()); r.status < 200 || r.status > 599 {
			f["status"].Failf("must be from 200 to 599")
		}
	}
	bodies := 0
	if f["body"].IsSet() {
		bodies, r.body = bodies+1, []byte(f["body"].String())
	}
	if f["file"].IsSet() {
		bodies, r.body = bodies+1, read.at(f["file"]).Data
	}
	if f["json"].IsSet() {
		bodies, r.body = bodies+1, f["json"].JSON()
		r.header.Set("Content-Type", "application/json")
	}
	if bodies > 1 {
		v.Failf("give only one of body, json and file")
	}
	for _, entry := range f["headers"].Entries() {
		r.header.Del(entry.Key)
		for _, value := range entry.List() {
			r.header.Add(entry.Key, value.String())
		}
	}
	return r
}

// requestLine is the same for requests that differ only in spelling, or in the order of their query.
func requestLine(method string, address *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[address.Scheme]
	plain := url.URL{
		Scheme: address.Scheme, Host: strings.TrimSuffix(strings.ToLower(address.Host), defaultPort),
		Path: cmp.Or(address.Path, "/"), RawQuery: address.RawQuery,
	}
	if query, err := url.ParseQuery(address.RawQuery); err == nil {
		plain.RawQuery = query.Encode()
	}
	return strings.ToUpper(cmp.Or(method, http.MethodGet)) + " " + plain.String()
}

// canned stands in for the network during one call. Replies to the same request are used in order, and the last one repeats.
type canned struct {
	replies []reply

	mu         sync.Mutex
	used       map[int]bool
	unanswered []string
}

func (c *canned) RoundTrip(request *http.Request) (*http.Response, error) {
	var sent []byte
	if request.Body != nil {
		defer request.Body.Close()
		var err error
		if sent, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	line, chosen := requestLine(request.Method, request.URL), -1
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, r := range c.replies {
		if r.request == line && bytes.Contains(sent, []byte(r.sent)) && (chosen < 0 || c.used[chosen]) {
			chosen = i
		}
	}
	if chosen < 0 {
		if len(sent) > 0 {
			line += fmt.Sprintf(" with the body %.200q", sent)
		}
		c.unanswered = append(c.unanswered, line)
		return nil, errors.New("the test case has no canned reply to this request")
	}
	c.used[chosen] = true
	r := c.replies[chosen]
	return &http.Response{
		StatusCode: r.status, Header: r.header.Clone(), Request: request,
		Body: io.NopCloser(bytes.NewReader(r.body)), ContentLength: int64(len(r.body)),
	}, nil
}

func (c *canned) faults() (faults []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, line := range c.unanswered {
		faults = append(faults, "no canned reply to "+line+"; add one under http")
	}
	for i, r := range c.replies {
		if !c.used[i] {
			faults = append(faults, fmt.Sprintf("http[%d] was never asked for: %s", i, r.request))
		}
	}
	return faults
}
