package web

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/plaintext"
	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/tiers"
)

//go:embed assets/page.html assets/page.css assets/live.js
var assets embed.FS

// The pages are rendered here, where html/template escapes all that authors and callers wrote.
// "text" also spells out the characters that could hide or reorder their neighbours.
var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text":     func(text string) string { return plaintext.Line(strings.Join(strings.Fields(text), " ")) },
		"brief":    brief,
		"join":     func(items []string) string { return strings.Join(items, ", ") },
		"size":     units.Size,
		"duration": duration,
		"millis":   func(ms int64) string { return duration(time.Duration(ms) * time.Millisecond) },
		"stamp":    func(layout string, t time.Time) string { return t.UTC().Format(layout) },
		"grouped":  grouped,
		"count":    func(n int, noun string) string { return plural(uint64(n), noun) },
		"plural":   plural,
		"origin":   origin,
		"pools":    pools,
		"chart":    chartOf,
		"minus":    func(a, b int) int { return a - b },
	}).ParseFS(assets, "assets/page.html"))
})

func (s *Site) showOverview(w http.ResponseWriter, r *http.Request) {
	o, refusal := s.overview(r)
	show(w, "overview", o, refusal)
}

func (s *Site) showActivity(w http.ResponseWriter, r *http.Request) {
	v := s.viewer(r)
	show(w, "activity", s.activity(v, ""), v.admitted())
}

func (s *Site) showTool(w http.ResponseWriter, r *http.Request) {
	t, refusal := s.tool(r)
	show(w, "tool", t, refusal)
}

func show(w http.ResponseWriter, name string, data any, refusal *tiers.Error) {
	if refusal != nil {
		http.Error(w, refusal.Message, refusal.Code.Status())
		return
	}
	var page bytes.Buffer
	if err := pages().ExecuteTemplate(&page, name, data); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = page.WriteTo(w) // it fails only if the browser is gone
}

func brief(text string) string {
	const most = 140
	if short := fmt.Sprintf("%.*s", most, text); short != text {
		return short + "…"
	}
	return text
}

func grouped(n uint64) string {
	digits := strconv.FormatUint(n, 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func plural(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(n) + " " + noun
}

func origin(rule egressRule) string {
	address := net.JoinHostPort(rule.Host, strconv.Itoa(rule.Port))
	return rule.Scheme + "://" + strings.TrimSuffix(address, map[string]string{"https": ":443", "http": ":80"}[rule.Scheme])
}

// pools names the first few.
func pools(all []host.Pool) string {
	const most = 8
	var parts []string
	for _, pool := range all[:min(len(all), most)] {
		parts = append(parts, fmt.Sprintf("%s ×%d", pool.Tool, pool.Ready))
	}
	if len(all) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(all)-most))
	}
	return strings.Join(parts, ", ")
}
