// This is the part of an agent that uses tools: it lists them for its model, runs the call
// that the model chose, and has an answer for the model either way. It needs only a NATS client.
//
//   toolhost dev examples &
//   cd examples/agents/node && npm install
//   node agent.js wordcount '{"text":"to be or not to be"}'
//
// NATS_URL names the server, and TOOLHOST_CALLER the caller.
import { connect } from "@nats-io/transport-node";

/** @typedef {import("@nats-io/transport-node").NatsConnection} Connection */
/** @typedef {{name: string, description: string, input_schema: object | null, tier: string, timeout_ms: number}} Tool */

const caller = process.env.TOOLHOST_CALLER;
// For a queue and a cold start, beyond the tool's own timeout.
const allowance = 60_000;

/**
 * Sends a request, and throws if its reply is a failure.
 * @param {Connection} nats
 * @param {string} subject
 * @param {string} body
 * @param {number} timeout in milliseconds
 */
async function request(nats, subject, body, timeout) {
  const reply = await nats.request(caller ? `${subject}.${caller}` : subject, body, { timeout });
  if (reply.headers?.has("Nats-Service-Error-Code")) {
    const { error } = /** @type {{error: {code: string, message: string}}} */ (reply.json());
    throw new Error(`${error.code}: ${error.message}`);
  }
  return reply;
}

/**
 * A model is given each tool's name, description and input_schema.
 * @param {Connection} nats
 * @returns {Promise<Tool[]>}
 */
async function listTools(nats) {
  /** @type {Tool[]} */
  const tools = [];
  let after = "";
  do {
    const reply = await request(nats, "tools.list", after && JSON.stringify({ after }), 10_000);
    const page = /** @type {{tools: Tool[], next?: string}} */ (reply.json());
    tools.push(...page.tools);
    after = page.next ?? "";
  } while (after);
  return tools;
}

/**
 * The model answers with a name and its arguments, for which the command line stands in here.
 * @param {Connection} nats
 * @param {string[]} args
 */
async function run(nats, [name, input = "{}"]) {
  const tools = await listTools(nats);
  if (name === undefined) {
    for (const tool of tools) console.log(`${tool.name} (${tool.tier}): ${tool.description}`);
    return;
  }
  // A model can make a name up, and one with a dot in it would change the subject's meaning.
  const tool = tools.find((listed) => listed.name === name);
  if (!tool) throw new Error(`unknown_tool: no tool is named ${JSON.stringify(name)}`);
  const reply = await request(nats, `tools.call.${tool.name}`, input, tool.timeout_ms + allowance);
  console.error("ran in", reply.headers?.get("Toolhost-Tier"));
  console.log(reply.string()); // as text, since JSON.parse would round large integers
}

/** @type {Connection | undefined} */
let nats;
try {
  nats = await connect({
    servers: process.env.NATS_URL || "127.0.0.1:4222",
    inboxPrefix: caller ? `_INBOX_${caller}` : "_INBOX",
  });
  await run(nats, process.argv.slice(2));
} catch (error) {
  // The message of a failed call is written for the model, which can often mend its call from it.
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
} finally {
  await nats?.close();
}
