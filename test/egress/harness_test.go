// Package egress tests one grant on every tier, through a Host, against a server that it starts.
package egress

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/egresstest"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
	"github.com/toolhost/toolhost/tiers/microvm"
	"github.com/toolhost/toolhost/tiers/sandbox"
	"github.com/toolhost/toolhost/tiers/wasm"
)

const (
	token    = "hd_4kP9sW2xQ7mZ"
	helpdesk = "https://helpdesk.example"
	operator = `
secrets:
  helpdesk_token: {env: HELPDESK_TOKEN, prefix: Bearer, tools: [tickets, fetch, shell], hosts: [helpdesk.example]}
egress: {limits: {received: 12MiB}}
audit: {digests_only: {callers: [doctor]}}
`
)

func TestMain(m *testing.M) {
	os.Setenv("HELPDESK_TOKEN", token)
	os.Exit(m.Run())
}

// api is the help desk, and files.example, which must never be sent its token.
func api() http.Handler {
	desk := http.NewServeMux()
	desk.HandleFunc("/v1/tickets", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RawQuery {
		case "status=open":
			fmt.Fprint(w, `{"tickets":[{"id":9,"title":"Printer on fire","status":"open"}],"next":"?moved"}`)
		case "moved":
			http.Redirect(w, r, "/v1/tickets?after=9", http.StatusFound)
		case "after=9":
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			fmt.Fprintf(packed, `{"tickets":[{"id":7,"title":"Leaked: %s","status":"open"}]%s}`, r.Header.Get("Authorization"), strings.Repeat(" ", 20_000))
			packed.Close()
		default:
			http.Redirect(w, r, "/v1/tickets/../users", http.StatusFound)
		}
	})
	desk.HandleFunc("/v1/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("X-Note", r.Header.Get("X-Note"))
		fmt.Fprintf(w, "%s %s %s", r.Method, r.Header.Get("Authorization"), body)
	})
	desk.HandleFunc("/v1/away", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.URL.RawQuery, http.StatusFound)
	})
	desk.HandleFunc("/v1/bytes", func(w http.ResponseWriter, r *http.Request) {
		count, _ := strconv.Atoi(r.URL.RawQuery)
		fmt.Fprint(w, strings.Repeat("x", count))
	})
	desk.HandleFunc("/v1/slow", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch authorization := r.Header.Get("Authorization"); {
		case r.Host == "files.example":
			fmt.Fprintf(w, "a file, for %q", authorization)
		case authorization != "Bearer "+token:
			http.Error(w, "who are you?", http.StatusUnauthorized)
		default:
			desk.ServeHTTP(w, r)
		}
	})
}

type opener func(t *testing.T, logger *slog.Logger) (tiers.Tier, error)

func openWasm(engine string) opener {
	return func(*testing.T, *slog.Logger) (tiers.Tier, error) { return wasm.New(wasm.Config{Engine: engine}) }
}

// runDir has a short path, as there are sockets beneath it.
func runDir(t *testing.T) string {
	installtest.Require(t)
	if testing.Short() {
		t.Skip("sandboxes are left out under -short")
	}
	dir, err := os.MkdirTemp("/var/tmp", "egress")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "run")
}

func openGVisor(t *testing.T, logger *slog.Logger) (tiers.Tier, error) {
	return gvisor.New(context.Background(), gvisor.Config{RunDir: runDir(t), Config: sandbox.Config{Logger: logger, Pool: sandbox.PoolConfig{Min: 1, Max: 1}}})
}

// openMicroVM uses KVM where that works, and otherwise emulates.
func openMicroVM(t *testing.T, logger *slog.Logger) (tiers.Tier, error) {
	installtest.RequireQEMU(t)
	return microvm.New(context.Background(), microvm.Config{RunDir: runDir(t), AllowEmulation: true, Config: sandbox.Config{Logger: logger}})
}

// A served is a Host with one tier.
type served struct {
	*testing.T
	host  *host.Host
	level manifests.Tier

	mu  sync.Mutex
	log strings.Builder
}

func (s *served) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

func (s *served) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

// serve loads the folder that tools returns, which it does not ask for where the tier cannot run.
func serve(t *testing.T, open opener, policy string, tools func() string) *served {
	s := &served{T: t}
	logger := slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{Level: slog.LevelDebug}))
	tier, err := open(t, logger)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tier.Close() })
	server := egresstest.Start(api(), "helpdesk.example", "files.example")
	t.Cleanup(server.Close)
	server.Move("inside.example", "10.1.2.3")
	s.level = tier.Level()
	policyFile := filepath.Join(t.TempDir(), "policy.yaml")
	write(t, policyFile, policy+"\nallow_emulation: true\n")
	s.host, err = host.New(host.Config{Tiers: []tiers.Tier{tier}, MinTier: s.level, TrustManifests: true, Policy: policyFile, Network: server.Network(), Logger: logger})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if s.host.Close(); strings.Contains(s.logged(), token) {
			t.Errorf("the secret is in the log:\n%s", s.logged())
		}
	})
	if err := s.host.Load(t.Context(), tools()); err != nil {
		t.Fatal(err)
	}
	return s
}

func write(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// call also checks that the secret is in nothing that came of the call.
func (s *served) call(request host.Request) (host.Result, error) {
	s.Helper()
	request.Tool = s.host.List()[0].Name
	result, err := s.host.Call(s.Context(), request)
	record, _ := json.Marshal(result.Egress)
	if all := fmt.Sprintf("%s %s %s %v", result.Output, result.Log, record, err); strings.Contains(all, token) {
		s.Errorf("the secret is in %.2000s", all)
	}
	if result.Tier != s.level {
		s.Fatalf("it ran in %q: %v\n%s", result.Tier, err, s.logged())
	}
	return result, err
}

func (s *served) want(input, output string, decisions ...string) {
	s.Helper()
	result, err := s.call(host.Request{Input: []byte(input)})
	if err != nil || string(result.Output) != output {
		s.Errorf("%.200s:\n got %.1000s, %v\nwant %.1000s\n%s", input, result.Output, err, output, result.Log)
	}
	s.wantDecisions(result, decisions)
}

func (s *served) wantError(input string, code tiers.Code, words string, decisions ...string) {
	s.Helper()
	result, err := s.call(host.Request{Input: []byte(input)})
	if err == nil || tiers.AsError(err).Code != code || !strings.Contains(err.Error(), words) {
		s.Errorf("%.200s: got %.200s, %v; want %s with %q", input, result.Output, err, code, words)
	}
	s.wantDecisions(result, decisions)
}

// silence is a server that never answers.
type silence struct{}

func (silence) RoundTrip(request *http.Request) (*http.Response, error) {
	<-request.Context().Done()
	return nil, request.Context().Err()
}

// wantStopped checks that a call which waits for a server at its deadline is a timeout, with its request on record.
func (s *served) wantStopped(input string) {
	s.Helper()
	for allowed := 500 * time.Millisecond; allowed < time.Minute; allowed *= 2 { // until it gets as far as its request
		result, err := s.host.Call(s.Context(), host.Request{Tool: s.host.List()[0].Name, Input: []byte(input), HTTP: silence{}, Deadline: time.Now().Add(allowed)})
		if !errors.Is(err, tiers.Timeout) {
			s.Fatalf("at the deadline: %s, %v", result.Output, err)
		}
		if len(result.Egress) == 1 && result.Egress[0].Failure == tiers.HTTPTimeout {
			return
		}
	}
	s.Error("the request was never recorded")
}

// wantDecisions takes each as "METHOD URL STATUS-or-FAILURE [SECRET]", or none to check nothing.
func (s *served) wantDecisions(result host.Result, want []string) {
	s.Helper()
	var got []string
	for _, d := range result.Egress {
		outcome := string(d.Failure)
		if outcome == "" {
			outcome = strconv.Itoa(d.Status)
		}
		got = append(got, strings.TrimSpace(strings.Join([]string{d.Method, strings.TrimPrefix(d.URL, helpdesk), outcome, d.Secret}, " ")))
	}
	if want != nil && strings.Join(got, "\n") != strings.Join(want, "\n") {
		s.Errorf("the record has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
