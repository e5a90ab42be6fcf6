package egress

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/tiers"
)

// openFastMicroVM is for a module that links net/http, which takes an emulator minutes to compile.
func openFastMicroVM(t *testing.T, logger *slog.Logger) (tiers.Tier, error) {
	tier, err := openMicroVM(t, logger)
	if err == nil && tier.(tiers.Emulator).Emulated() && os.Getenv("TOOLHOST_LONG_TESTS") == "" {
		tier.Close()
		t.Skip("there is no KVM; set TOOLHOST_LONG_TESTS=1 to wait for the emulator")
	}
	return tier, err
}

// The example as it ships, with its own policy.
func TestExampleOnEveryTier(t *testing.T) {
	policy, err := os.ReadFile("../../examples/tickets/policy.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for name, open := range map[string]opener{"wasm": openWasm(""), "gvisor": openGVisor, "microvm": openFastMicroVM} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, open, string(policy), func() string { return testtools.Example(t, "tickets") })
			s.want(`{"status":"open"}`,
				`{"tickets":[{"id":9,"title":"Printer on fire","status":"open"},{"id":7,"title":"Leaked: Bearer [redacted]","status":"open"}],"more":false}`,
				"GET /v1/tickets 200 helpdesk_token", "GET /v1/tickets 302 helpdesk_token", "GET /v1/tickets 200 helpdesk_token")
			s.wantError(`{"status":"closed"}`, tiers.ToolError, "add {host: helpdesk.example, methods: [GET], paths: [/v1/users]} under grants.egress",
				"GET /v1/tickets 302 helpdesk_token", "GET /v1/users denied")
			s.wantStopped(`{"status":"open"}`)
			if strings.Contains(s.logged(), "starts a new instance") {
				t.Errorf("it has no snapshot: %s", s.logged())
			}
		})
	}
}

func TestGoSDK(t *testing.T) {
	dir := ""
	s := serve(t, openWasm(""), operator, func() string {
		dir = testtools.Build(t, "testdata/fetch")
		return dir
	})
	const url = `{"url":"` + helpdesk
	large := strings.Repeat("0123456789", 20_000)
	s.want(url+`/v1/echo","method":"POST","note":"hello","body":"`+large+`"}`, `"200 OK|hello|POST Bearer [redacted] `+large+`"`, "POST /v1/echo 200 helpdesk_token")
	s.want(url+`/v1/absent","timeout_ms":60000}`, `"404 Not Found||404 page not found\n"`)
	s.want(url+`/v1/away?https://files.example/a"}`, `"200 OK||a file, for \"\""`, "GET /v1/away 302 helpdesk_token", "GET https://files.example/a 200")
	s.wantError(url+`/v1/away?https://inside.example/"}`, tiers.ToolError, "[denied]", "GET /v1/away 302 helpdesk_token", "GET https://inside.example/ denied")
	s.wantError(url+`/v1/away?http://helpdesk.example/v1/echo"}`, tiers.ToolError, "scheme: http")
	s.wantError(url+`/v1/echo","host":"files.example"}`, tiers.ToolError, "Host header differs", "GET /v1/echo denied")
	s.wantError(url+`/v1/echo","note":"a\r\nX-Admin: 1"}`, tiers.ToolError, "line break", "GET /v1/echo denied")
	s.wantError(url+`/v1/slow","timeout_ms":100}`, tiers.ToolError, "[late]")
	s.wantError(url+`/v1/bytes?13000000"}`, tiers.ToolError, "egress.limits.received", "GET /v1/bytes limit helpdesk_token")
	s.wantError(url+`/v1/echo","again":100}`, tiers.ToolError, "has made 100 requests")

	result, _ := s.call(host.Request{Input: []byte(url + `/patients/7"}`), Caller: "doctor"})
	if d := result.Egress; len(d) != 1 || d[0].URL != helpdesk || d[0].Reason != "" {
		t.Errorf("the record of a confidential call has %+v", d)
	}

	write(t, filepath.Join(dir, "tool.yaml"), "name: fetch\nrun: {wasm: fetch.wasm}\n")
	if err := s.host.Load(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	s.wantError(url+`/v1/echo"}`, tiers.ToolError, "paths: [/v1/echo]} under grants.egress", "GET /v1/echo denied")
}
