package egress

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/toolhost/toolhost/tiers"
)

// receive reads a whole response within the call's limit, decodes it and takes the secrets out.
func (x *exchange) receive(answer *http.Response) (response tiers.HTTPResponse, err error) {
	if answer.StatusCode < 200 || answer.StatusCode > 999 {
		return response, fail(tiers.HTTPFailed, "the answer of %s has no valid status", x.target.authority())
	}
	x.decision.Status = answer.StatusCode
	// A server can keep a secret and show it to another tool, or at another path.
	var hidden []*pattern
	for _, s := range x.rules.byHost[x.target.host] {
		hidden = append(hidden, s.current().hidden...)
	}
	response.Status = answer.StatusCode
	header := answer.Header
	if x.method != "HEAD" && answer.StatusCode != http.StatusNoContent && answer.StatusCode != http.StatusNotModified {
		body, err := x.readAnswer(answer, len(hidden) > 0)
		if err != nil {
			return tiers.HTTPResponse{}, err
		}
		response.Body, x.decision.Redacted = hide(hidden, body)
		header["Content-Length"] = []string{strconv.Itoa(len(response.Body))}
	}

	size := 0
	response.Header = make([]tiers.HTTPField, 0, len(header))
	for name, values := range header {
		lower := strings.ToLower(name)
		if treatments[lower] == hop || strings.Contains(name, " ") {
			continue
		}
		// A name has had its case changed, so it cannot be mended.
		if slices.ContainsFunc(hidden, func(p *pattern) bool { return strings.Contains(lower, p.lower) }) {
			x.decision.Redacted++
			continue
		}
		for _, value := range values {
			if slices.ContainsFunc(hidden, func(p *pattern) bool { return len(value) >= p.size }) { // no form is shorter
				clean, count := hide(hidden, []byte(value))
				value, x.decision.Redacted = string(clean), x.decision.Redacted+count
			}
			size += len(name) + len(value)
			response.Header = append(response.Header, tiers.HTTPField{Name: name, Value: value})
		}
	}
	slices.SortStableFunc(response.Header, func(a, b tiers.HTTPField) int { return strings.Compare(a.Name, b.Name) })
	if x.decision.Received += int64(size); x.received.Add(int64(size)) > x.rules.Limits.Received {
		return tiers.HTTPResponse{}, errOverBudget
	}
	return response, nil
}

// readAnswer returns the body, decoded if it can be, in which case the header no longer names an encoding.
func (x *exchange) readAnswer(answer *http.Response, mustDecode bool) (body []byte, err error) {
	header, limit := answer.Header, x.rules.Limits.Received
	if answer.ContentLength > limit-x.received.Load() {
		return nil, errOverBudget
	}
	from, encoded := io.Reader(answer.Body), true
	switch encoding := strings.ToLower(strings.Join(header["Content-Encoding"], ",")); {
	case answer.Body == http.NoBody:
	case encoding == "gzip" || encoding == "x-gzip":
		if from, err = gzip.NewReader(answer.Body); errors.Is(err, io.EOF) { // an empty body, which some servers mark as they do any other
			from, err = http.NoBody, nil
		}
	case encoding == "deflate":
		from, err = zlib.NewReader(answer.Body)
	case mustDecode && encoding != "" && encoding != "identity":
		return nil, fail(tiers.HTTPFailed, "the answer of %s has a Content-Encoding that was not asked for, in which a secret could not be found", x.target.authority())
	default:
		encoded = false
	}
	if err != nil {
		return nil, err
	}
	if encoded {
		delete(header, "Content-Encoding")
	}
	body, err = readWithin(from, answer.ContentLength, &x.received, limit)
	x.decision.Received = int64(len(body))
	if err == nil && encoded {
		_, err = io.Copy(io.Discard, answer.Body) // so that the connection is at the next response
	}
	return body, err
}
