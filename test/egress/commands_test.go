package egress

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/tiers"
)

// shell runs its input, a JSON string, as a script.
const shell = `name: shell
run: {command: [sh, -c, 'eval "$(jq -r .)"'], image: python, output: text}
limits: {timeout: 5m, memory: 128MiB}
grants:
  egress:
    - {host: helpdesk.example, methods: [GET, HEAD, POST], paths: [/v1/], secret: helpdesk_token}
    - {host: files.example}
    - {host: files.example, scheme: http}
    - {host: inside.example}
`

func shellFolder(t *testing.T) string {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "tool.yaml"), shell)
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-ldflags=-s -w", "-o", filepath.Join(dir, "native"), "./testdata/native")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return dir
}

func script(lines string) string {
	quoted, _ := json.Marshal("D=" + helpdesk + "\n" + lines)
	return string(quoted)
}

func text(lines ...string) string {
	quoted, _ := json.Marshal(strings.Join(lines, "\n"))
	return `{"text":` + string(quoted) + `}`
}

// unchangedPrograms checks that curl, Python and Go reach what is granted, and no more.
func unchangedPrograms(s *served) {
	s.want(script(`
curl -sS $D/v1/echo -d hello; echo
curl -sSL "$D/v1/away?https://files.example/a"; echo
curl -sS --path-as-is -o /dev/null -w '%{http_code} %header{toolhost-egress}\n' $D/v1/%2e%2e/users
./native $D/v1/echo; echo
python3 -c 'import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], b"hi").read().decode(), end="")' $D/v1/echo`),
		text("POST Bearer [redacted] hello", `a file, for ""`, "403 denied", "GET Bearer [redacted] ", "POST Bearer [redacted] hi"),
		"POST /v1/echo 200 helpdesk_token", "GET /v1/away 302 helpdesk_token", "GET https://files.example/a 200", "GET /users denied",
		"GET /v1/echo 200 helpdesk_token", "POST /v1/echo 200 helpdesk_token")
}

func TestCommandsInAMicroVM(t *testing.T) {
	unchangedPrograms(serve(t, openMicroVM, operator, func() string { return shellFolder(t) }))
}

func TestCommandsInGVisor(t *testing.T) {
	s := serve(t, openGVisor, operator, func() string { return shellFolder(t) })
	unchangedPrograms(s)

	s.want(script(`
code() { curl -sS -o /dev/null -w '%{http_code} ' "$@"; }
code http://files.example/a
code --proxytunnel http://files.example/b
code -I $D/v1/echo
code -H 'Host: helpdesk.example' http://files.example/c
code -H 'Host: helpdesk.example' https://files.example/d
code https://inside.example/
head -c 3000000 /dev/zero | code -T - -X POST $D/v1/echo
head -c 3000000 /dev/zero | code --data-binary @- $D/users`),
		text("200 200 200 403 403 403 200 403 "),
		"GET http://files.example/a 200", "GET http://files.example/b 200", "HEAD /v1/echo 200 helpdesk_token", "GET http://files.example/c denied",
		"GET https://files.example/d denied", "GET https://inside.example/ denied", "POST /v1/echo 200 helpdesk_token", "POST /users denied")

	// Responses that are left unread hold up no other.
	s.want(script(`python3 -c '
import sys, urllib.request
responses = [urllib.request.urlopen(sys.argv[1]) for _ in range(5)]
print([len(r.read()) for r in reversed(responses)], end="")' "$D/v1/bytes?2400000"`), text("[2400000, 2400000, 2400000, 2400000, 2400000]"))

	s.wantError(script(`curl -fs $D/users`), tiers.ToolError, "paths: [/users]} under grants.egress", "GET /users denied")
	s.wantStopped(script(`curl -s $D/v1/echo`))

	// Each call trusts an authority of its own. The harness looks for the secret in all that is printed.
	var seen [2]string
	for i := range seen {
		result, err := s.call(host.Request{Input: []byte(script(`curl -sS $D/v1/echo >/dev/null; env >&2; find /in -type f -exec cat {} +; ! touch /in/a 2>/dev/null`))})
		if seen[i] = string(result.Output); err != nil || strings.Count(seen[i], "-----BEGIN") != 1 || !strings.Contains(seen[i], "BEGIN CERTIFICATE") {
			t.Errorf("/in holds %s, %v", seen[i], err)
		}
	}
	if seen[0] == seen[1] {
		t.Error("two sandboxes share an authority")
	}
}
