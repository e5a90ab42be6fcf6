package egress

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/toolhost/toolhost/internal/policy"
	"github.com/toolhost/toolhost/internal/yamlfile"
)

const (
	maxSecret = 16 << 10
	// rereadAfter is how long a reading stands, so a secret is rotated by replacing its file.
	rereadAfter = time.Second
	// valuesHidden counts the present value and those before it, which a server may have kept.
	valuesHidden = 3
)

// A secret is the operator's binding, and the last reading of its value.
type secret struct {
	name string
	policy.Secret

	reading sync.Mutex
	last    atomic.Pointer[reading]
}

// A reading never changes. If err is set, header is empty.
type reading struct {
	at     time.Time
	header string
	err    error
	hidden []*pattern // newest first
}

// inherit goes on hiding the values of the same secret under an earlier policy.
func (s *secret) inherit(earlier *secret) {
	if earlier != nil {
		s.last.Store(&reading{hidden: earlier.last.Load().hidden})
	}
}

func (s *secret) current() *reading {
	if r := s.last.Load(); r != nil && time.Since(r.at) < rereadAfter {
		return r
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	r := &reading{at: time.Now()}
	if last := s.last.Load(); last != nil {
		if r.at.Sub(last.at) < rereadAfter {
			return last
		}
		r.hidden = last.hidden
	}
	var value string
	if value, r.err = s.read(); r.err == nil {
		if r.header = s.Prefix + value; s.User != "" {
			r.header = "Basic " + base64.StdEncoding.EncodeToString([]byte(s.User+":"+value))
		}
		if len(r.hidden) == 0 || r.hidden[0].header != r.header {
			r.hidden = append([]*pattern{newPattern(value, r.header, s.User != "")}, r.hidden[:min(len(r.hidden), valuesHidden-1)]...)
		}
	}
	s.last.Store(r)
	return r
}

// read returns an error that names no path and quotes nothing, as the tool is told.
func (s *secret) read() (string, error) {
	value, source := os.Getenv(s.Env), "variable"
	if s.File != "" {
		data, err := yamlfile.ReadFile(os.OpenFile, s.File, maxSecret)
		if err != nil {
			return "", fmt.Errorf("its file cannot be read: %w", yamlfile.Cause(err))
		}
		if data, err = yamlfile.Decode("", data); err != nil {
			return "", errors.New("its file is not text")
		}
		value, source = string(data), "file"
	}
	switch value = strings.TrimSpace(value); {
	case value == "":
		return "", fmt.Errorf("its %s is empty, or is not set", source)
	case len(value) > maxSecret:
		return "", fmt.Errorf("its %s holds more than 16 KiB", source)
	case !httpguts.ValidHeaderFieldValue(value):
		return "", fmt.Errorf("its %s holds more than one line, or a control character", source)
	}
	return value, nil
}

// secretFor returns the secret of a grant, if the operator lets this tool send it there.
func (r *rules) secretFor(tool, name string, to origin) (*secret, *failure) {
	s := r.secrets[name]
	switch {
	case s == nil:
		return nil, deny("the grant names the secret %s, which has no value here; the operator can bind it in the policy (--policy) with secrets: {%s: {file: PATH, prefix: Bearer, tools: [%s], hosts: [%s]}}",
			name, name, tool, yamlText(to.host))
	case !slices.Contains(s.Tools, tool):
		return nil, deny("this tool may not use the secret %s; the operator can add %s to secrets.%s.tools in the policy", name, tool, name)
	case !slices.ContainsFunc(s.Hosts, func(h policy.Host) bool { return h.Name == to.host && (h.Port == 0 || h.Port == to.port) }):
		return nil, deny("the secret %s may not go to %s; the operator can add that to secrets.%s.hosts in the policy", name, to.authority(), name)
	case to.scheme != "https" && !s.AllowHTTP:
		return nil, deny("the secret %s is sent only over TLS; use https, or the operator can set secrets.%s.allow_http in the policy", name, name)
	}
	return s, nil
}
