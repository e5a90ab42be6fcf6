//go:build cgo

package egress

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/bytecodealliance/wasmtime-go/v48"
)

// smallModule makes one request, and returns the response's body. Even an emulator compiles it at once.
func smallModule(t *testing.T, url string) string {
	var request []byte
	for _, text := range []string{"GET", url, ""} {
		request = append(binary.LittleEndian.AppendUint32(request, uint32(len(text))), text...)
	}
	data := ""
	for _, c := range request {
		data += fmt.Sprintf(`\%02x`, c)
	}
	module, err := wasmtime.Wat2Wasm(fmt.Sprintf(`(module
  (import "toolhost_v1" "http_request" (func $request (param i32 i32 i32 i32 i32) (result i32)))
  (import "toolhost_v1" "output_write" (func $write (param i32 i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "%s")
  (func $skip (param $at i32) (result i32) (i32.add (i32.add (local.get $at) (i32.const 4)) (i32.load (local.get $at))))
  (func (export "toolhost_call") (param i32) (local $body i32)
    (drop (call $request (i32.const 0) (i32.const %d) (i32.const 0) (i32.const 1024) (i32.const 60000)))
    (local.set $body (call $skip (call $skip (i32.const 1024))))
    (call $write (i32.add (local.get $body) (i32.const 4)) (i32.load (local.get $body)))))`, data, len(request)))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	write(t, filepath.Join(dir, "tool.wasm"), string(module))
	write(t, filepath.Join(dir, "tool.yaml"), `name: fetch
run: {wasm: tool.wasm}
limits: {timeout: 1m}
grants: {egress: [{host: helpdesk.example, paths: [/v1/], secret: helpdesk_token}]}`)
	return dir
}

func TestTheImportOnEveryTierAndEngine(t *testing.T) {
	for name, open := range map[string]opener{"wasmtime": openWasm("wasmtime"), "wazero": openWasm("wazero"), "gvisor": openGVisor, "microvm": openMicroVM} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, open, operator, func() string { return smallModule(t, helpdesk+"/v1/tickets?status=open") })
			s.want("{}", `{"tickets":[{"id":9,"title":"Printer on fire","status":"open"}],"next":"?moved"}`, "GET /v1/tickets 200 helpdesk_token")
			s.wantStopped("{}")
		})
	}
}
