// Drives toolhost with the official TypeScript clients: node clients.js TOOLS HTTP_URL NATS_URL
// TOOLS is the folder that all three serve, as mcp_test.go makes it.
import assert from "node:assert/strict";
import { cpSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as current from "@modelcontextprotocol/client";
import * as currentStdio from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [dir, url, nats] = process.argv.slice(2);
const timeout = 240_000;
const command = (...args) => ({ command: "toolhost", args: ["mcp", ...args], env: process.env });
const bearer = { requestInit: { headers: { Authorization: "Bearer a-token-for-this-test" } } };

const generations = {
  "2025-11-25": {
    client: (options) => new Client({ name: "test", version: "1" }, options),
    call: (client, params, options) => client.callTool(params, undefined, { timeout, ...options }),
    stdio: (...args) => new StdioClientTransport(command(...args)),
    http: () => new StreamableHTTPClientTransport(new URL(url), bearer),
  },
  "2026-07-28": {
    client: (options) => new current.Client({ name: "test", version: "1" }, { ...options, versionNegotiation: { mode: { pin: "2026-07-28" } } }),
    call: (client, params, options) => client.callTool(params, { timeout, ...options }),
    stdio: (...args) => new currentStdio.StdioClientTransport(command(...args)),
    http: () => new current.StreamableHTTPClientTransport(new URL(url), bearer),
  },
};

async function exercise(generation, transport) {
  let noteAdded;
  const added = new Promise((resolve) => (noteAdded = resolve));
  const onChanged = (_, tools) => tools?.some((tool) => tool.name === "added") && noteAdded();
  const client = generation.client({ listChanged: { tools: { onChanged, debounceMs: 0 } } });
  await client.connect(transport, { timeout });
  const call = (name, args, options) => generation.call(client, { name, arguments: args }, options);

  const { tools } = await client.listTools(undefined, { timeout });
  assert.deepEqual(tools.map((tool) => tool.name), ["array", "bare", "either", "nothing", "odd", "probe", "text"]);
  for (const [name, args, want] of [
    ["array", { input: [1, 2] }, { result: [1, 2] }],
    ["text", { input: "<a>" }, { result: "<a>" }],
    ["nothing", { input: null }, { result: null }],
    ["bare", undefined, {}],
    ["either", { a: 1 }, { a: 1 }],
    ["odd", { mail: "no address", code: "ABC", pair: [1] }, { mail: "no address", code: "ABC", pair: [1] }],
    ["probe", { echo: "hi" }, { result: "hi" }],
  ]) {
    const result = await call(name, args);
    assert.deepEqual(result.structuredContent, want, JSON.stringify(result));
    assert.deepEqual(JSON.parse(result.content[0].text), want);
  }
  for (const [name, args, message] of [
    ["either", { a: 1, b: 2 }, /^invalid_input: /],
    ["odd", { code: "xyz" }, /^invalid_input: .*code/],
    ["probe", { fail: "out of paper" }, /^tool_error: .*out of paper/],
  ]) {
    const result = await call(name, args);
    assert.equal(result.isError, true);
    assert.equal(result.structuredContent, undefined);
    assert.match(result.content[0].text, message);
  }
  await assert.rejects(call("prob", {}), { code: -32602, message: /did you mean "probe"/ });

  const stop = new AbortController();
  let report;
  const onprogress = (progress) => {
    report = progress;
    stop.abort();
  };
  await assert.rejects(call("probe", { log: "toolhost:progress 1/4 started\n", sleep_ms: 50_000 }, { onprogress, signal: stop.signal }));
  assert.deepEqual([report.progress, report.total, report.message], [1, 4, "started"]);
  return { client, added };
}

const sessions = [];
for (const [revision, generation] of Object.entries(generations)) {
  for (const [way, transport] of Object.entries({
    stdio: generation.stdio(dir, "--dev"),
    http: generation.http(),
    gateway: generation.stdio("--nats", nats),
  })) {
    sessions.push(await exercise(generation, transport));
    console.log("ok", revision, way);
  }
}

const staged = join(dir, ".added");
cpSync(join(dir, "bare"), staged, { recursive: true });
writeFileSync(join(staged, "tool.yaml"), "name: added\nrun: {wasm: tool.wasm}\n");
renameSync(staged, join(dir, "added"));
for (const { client, added } of sessions) {
  await added;
  await client.close();
}
console.log("ok list changes");
