package main

import (
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	_ "github.com/lib/pq"

	"github.com/toolhost/toolhost/internal/build"
	"github.com/toolhost/toolhost/internal/natsserver/natstest"
)

// startPostgres returns the address of a new server, and its superuser's connection.
func startPostgres(t *testing.T) (address string, admin *sql.DB) {
	t.Helper()
	initdb, err := exec.LookPath("initdb")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb, err = debian[len(debian)-1], nil
	}
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("PostgreSQL is not installed; test/deps does that")
	}
	dir := openFolder(t)
	attributes := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 { // which PostgreSQL refuses to be
		attributes.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
		if err := os.Chown(dir, 65534, 65534); err != nil {
			t.Fatal(err)
		}
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(initdb), name), append(args, "-D", "data")...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, []string{}, attributes
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) }
		return cmd
	}
	if out, err := command("initdb", "--no-sync", "--username=admin", "--auth-local=trust", "--auth-host=scram-sha-256", "--encoding=UTF8").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := fmt.Sprint(free.Addr().(*net.TCPAddr).Port)
	free.Close()
	var log sharedBuffer
	server := command("postgres", "-F", "-h", "127.0.0.1", "-p", port, "-k", dir)
	server.Stderr = &log
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	admin, _ = sql.Open("postgres", "user=admin dbname=postgres sslmode=disable host="+dir+" port="+port)
	t.Cleanup(func() { _, _ = admin.Close(), server.Wait() })
	for deadline := time.Now().Add(time.Minute); admin.Ping() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("PostgreSQL did not start\n%s", &log)
		}
	}
	return free.Addr().String(), admin
}

func TestOrderLookup(t *testing.T) {
	t.Parallel()
	address, admin := startPostgres(t)
	read := func(name string) string {
		text, err := os.ReadFile("../../examples/plugins/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	ask := func(query string) (answer string) {
		t.Helper()
		if err := admin.QueryRow(query).Scan(&answer); err != nil {
			t.Fatal(err)
		}
		return answer
	}
	const connections = `SELECT coalesce(string_agg(pid::text, ' '), '') FROM pg_stat_activity WHERE usename = 'order_lookup'`
	if _, err := admin.Exec(read("orders.sql") + `ALTER ROLE order_lookup PASSWORD 'hunter2'`); err != nil {
		t.Fatal(err)
	}
	program, err := build.PluginProgram(t.Context(), "../../examples/plugins/order-lookup", nil)
	if err != nil {
		t.Fatal(err)
	}
	tools, url := t.TempDir(), natstest.Start(t, nil).ClientURL()
	tool := filepath.Dir(writeFile(t, tools, "order-lookup/tool.yaml", read("order-lookup/tool.yaml")))
	writeFile(t, tool, "order-lookup.plugin", string(program))
	policy := writeFile(t, t.TempDir(), "policy.yaml", read("policy.yaml"))
	database := "ORDERS_DATABASE=postgres://order_lookup:hunter2@" + address + "/postgres?sslmode=disable"
	const known = `{"reference":"A-1001"}`

	launch(t, nil, database, "run", tool, known).exits(1, nothing, "denied: .*allowed_tiers")
	launch(t, nil, database, "run", tool, known, "--policy", policy, "--min-tier", "wasm").exits(1, nothing, "denied: .*cannot be escalated")
	launch(t, nil, "ORDERS_DATABASE=", "run", tool, known, "--policy", policy).exits(1, nothing, "tier_unavailable: .*ORDERS_DATABASE is empty")

	serve := launch(t, nil, database, "serve", tools, "--nats", url, "--policy", policy, "--audit", "off", "--http", "off", "--verbose")
	serve.awaitLog("msg=serving")
	call := func(input string, flags ...string) *process {
		return launch(t, nil, append([]string{"call", "order-lookup", input, "--nats", url}, flags...)...)
	}
	call(known).exits(1, nothing, "denied: .*unreviewed")
	if open := ask(connections); open != "" {
		t.Errorf("before its approval, it has the connections %s", open)
	}
	approveForServe(t, tools)
	serve.awaitLog("tier=process review=approved")

	call(known, "--json").exits(0, `"result":\{"found":true,"order":\{"status":"shipped","total_cents":4250,"placed_at":"2026-03-01T09:30:00Z"\}\},"tier":"process"`, nothing)
	held := ask(connections)
	call(`{"reference":"' OR ''='"}`).exits(0, `^\{"found":false\}\n$`, nothing)
	call(`{"reference":7}`).exits(1, nothing, "invalid_input")
	if now := ask(connections); now != held || len(strings.Fields(held)) != 1 {
		t.Errorf("its connections were %q, and are %q", held, now)
	}

	// A query that is stuck ends with its call, and so does its process.
	blocker, err := admin.Begin()
	if err == nil {
		_, err = blocker.Exec("LOCK TABLE orders")
	}
	if err != nil {
		t.Fatal(err)
	}
	call(known, "--timeout", "500ms").exits(1, nothing, "timeout")
	_ = blocker.Rollback()
	serve.await("the late process was replaced", func() bool { now := ask(connections); return now != "" && !strings.Contains(now, held) })
	call(known).exits(0, "shipped", nothing)

	serve.signal(syscall.SIGKILL)
	for deadline := time.Now().Add(time.Minute); ask(connections) != ""; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the plugin has outlived its worker")
		}
	}
	if strings.Contains(serve.stderr.String(), "hunter2") {
		t.Errorf("the password is in the log:\n%s", &serve.stderr)
	}
}

// A plugin's handshake is on its standard output, and MCP's messages are on ours.
func TestNoisyPluginLeavesMCPAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writeFile(t, dir, "tool.yaml", "name: bare\nrun: {plugin: plugin}\n")
	writeFile(t, dir, "plugin", "#!/bin/sh\necho Starting up\nexec /bin/cat\n")
	policy := writeFile(t, t.TempDir(), "policy.yaml", "allowed_tiers: [process, wasm, gvisor, microvm]\n")
	p := converse(t, dir, "--dev", "--policy", policy)
	p.exits(0, threeReplies, "")
	p.exits(0, `tier_unavailable: .*Starting up.* to standard output`, "")
}
