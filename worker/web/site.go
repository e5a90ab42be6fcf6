// Package web is what a worker shows over HTTP: a read-only page, the same
// facts as JSON, its metrics, and its health. docs/operations.md lists the paths.
package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"sync/atomic"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/host/audit"
	"github.com/toolhost/toolhost/internal/httpaccess"
	"github.com/toolhost/toolhost/internal/metrics"
	"github.com/toolhost/toolhost/tiers"
)

// format is the version of the JSON, for agents and between workers.
const format = 1

// Config sets up a [Site]. Host, Metrics and Ready are required.
type Config struct {
	Host    *host.Host
	Metrics *metrics.Collector
	// Audit is nil if there is no trail.
	Audit *audit.Trail
	// Ready returns why the worker takes no calls, or nil. Anyone may read its text.
	Ready func() error
	// Worker names this process, and Version its build.
	Worker, Version string
	// Operators are the callers whose tokens show every tool and call, and the metrics. Other
	// tokens show the tools that the policy lists for them, and their own calls.
	Operators []string
}

// A Site describes one worker and, once it has joined them, its peers.
type Site struct {
	config  Config
	started time.Time
	peers   atomic.Pointer[peers]
}

// New returns a Site.
func New(config Config) *Site { return &Site{config: config, started: time.Now().UTC()} }

// Handler puts all but health and readiness behind guard, which is [httpaccess.Listener.Guard].
func (s *Site) Handler(guard func(http.Handler) http.Handler) http.Handler {
	guarded := http.NewServeMux()
	guarded.HandleFunc("GET /{$}", s.showOverview)
	guarded.HandleFunc("GET /activity", s.showActivity)
	guarded.HandleFunc("GET /tools/{tool}", s.showTool)
	guarded.Handle("GET /assets/page.css", http.FileServerFS(assets))
	guarded.Handle("GET /assets/live.js", http.FileServerFS(assets))
	guarded.HandleFunc("GET /api/v1/trust/{$}", s.answerOverview)
	guarded.HandleFunc("GET /api/v1/trust/{tool}", s.answerTool)
	guarded.HandleFunc("GET /metrics", s.answerMetrics)

	all := http.NewServeMux()
	all.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	all.HandleFunc("GET /readyz", s.answerReady)
	all.Handle("/", guard(guarded))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy",
			"default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		all.ServeHTTP(w, r)
	})
}

func (s *Site) unready() error {
	if err := s.config.Ready(); err != nil {
		return err
	}
	if trail := s.config.Audit; trail != nil && trail.Ready() != nil {
		return errors.New("audit records cannot be stored")
	}
	return nil
}

func (s *Site) answerReady(w http.ResponseWriter, _ *http.Request) {
	if err := s.unready(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

func (s *Site) answerMetrics(w http.ResponseWriter, r *http.Request) {
	if v := s.viewer(r); !v.operator {
		http.Error(w, "the metrics name every tool, so only a caller that --http-operator names may read them", http.StatusForbidden)
		return
	}
	state := metrics.State{Version: s.config.Version, Started: s.started, Ready: s.unready() == nil, Tiers: s.config.Host.Status()}
	state.Published, state.PublishedBytes = s.config.Host.Resident()
	if s.config.Audit != nil {
		state.Audit = new(s.config.Audit.Stats())
	}
	w.Header().Set("Content-Type", metrics.ContentType)
	_ = s.config.Metrics.Write(w, state) // a scraper that is gone needs no answer
}

// A viewer is whoever sent a request. Where there are no tokens, that is someone on this machine, who sees all.
type viewer struct {
	host     *host.Host
	caller   string
	operator bool
}

func (s *Site) viewer(r *http.Request) viewer {
	caller := httpaccess.Caller(r.Context())
	return viewer{s.config.Host, caller, caller == "" || slices.Contains(s.config.Operators, caller)}
}

func (v viewer) sees(tool string) bool { return v.operator || v.host.Shows(v.caller, tool) }

func (v viewer) admitted() *tiers.Error {
	if v.operator {
		return nil
	}
	return v.host.Permit(v.caller, "")
}

// An overview is all that the page shows.
type overview struct {
	Format int     `json:"format"`
	Tools  []trust `json:"tools"`
	activity
}

func (s *Site) overview(r *http.Request) (*overview, *tiers.Error) {
	v := s.viewer(r)
	if refusal := v.admitted(); refusal != nil {
		return nil, refusal
	}
	o := &overview{Format: format, Tools: []trust{}, activity: s.activity(v, "")}
	for _, listing := range v.host.List() {
		if v.sees(listing.Name) {
			o.Tools = append(o.Tools, trustOf(&listing, o.Workers))
		}
	}
	return o, nil
}

// A toolView is all that one tool's page shows.
type toolView struct {
	Format int `json:"format"`
	trust
	Calls []call `json:"calls"`
}

func (s *Site) tool(r *http.Request) (*toolView, *tiers.Error) {
	v, name := s.viewer(r), r.PathValue("tool")
	if refusal := v.admitted(); refusal != nil {
		return nil, refusal
	}
	listing, found := v.host.Lookup(name)
	if !found || !v.sees(name) {
		return nil, tiers.Errorf(tiers.UnknownTool, "no tool is named %.64q here; /api/v1/trust/ lists them", name)
	}
	a := s.activity(v, name)
	return &toolView{format, trustOf(&listing, a.Workers), a.Calls}, nil
}

func (s *Site) answerOverview(w http.ResponseWriter, r *http.Request) {
	o, refusal := s.overview(r)
	answer(w, o, refusal)
}

func (s *Site) answerTool(w http.ResponseWriter, r *http.Request) {
	t, refusal := s.tool(r)
	answer(w, t, refusal)
}

func answer(w http.ResponseWriter, value any, refusal *tiers.Error) {
	w.Header().Set("Content-Type", "application/json")
	if refusal != nil {
		w.WriteHeader(refusal.Code.Status())
		value = map[string]any{"error": refusal}
	}
	_ = json.NewEncoder(w).Encode(value) // it fails only if the asker is gone
}
