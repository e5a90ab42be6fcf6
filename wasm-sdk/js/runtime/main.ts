// Loads the tool's bundle, before the snapshot, and runs its calls.

import { fetch, HTTPError } from "./fetch";
import { parseExactly } from "./json";
import { Headers, URLSearchParams } from "./pairs";
import { bundleName } from "./stack";
import { clearTimeout, crypto, log, random, runTimer, setTimeout } from "./system";
import { encode, TextDecoder, TextEncoder } from "./text";
import { URL } from "./url";

const { parseJSON, output, runJob } = native;
const { stringify } = JSON;

class InvalidInput extends Error {
  override name = "InvalidInput";
}

/** The errors that the language itself throws, which mean a bug in the tool. */
const bugs = [TypeError, ReferenceError, RangeError, SyntaxError, URIError, Reflect.get(globalThis, "InternalError")];

function fail(kind: number, message: string): never {
  const text = encode(message || "the tool threw an error with no message");
  return native.fail(kind, native.address(text), text.length);
}

function end(thrown: unknown): never {
  if (thrown instanceof InvalidInput) fail(1, String(thrown.message));
  log(thrown);
  if (thrown instanceof Error && !bugs.some((bug) => thrown instanceof bug)) fail(0, String(thrown.message));
  return native.proc_exit(1);
}

/** Runs promise jobs and timers until a promise settles. Whatever is left then never runs. */
function wait(promise: PromiseLike<unknown>): unknown {
  let outcome: { value: unknown } | undefined;
  Promise.resolve(promise).then((value) => (outcome = { value }), end);
  while (!outcome) {
    if (!runJob() && !runTimer()) throw new TypeError("the tool waits for a promise that nothing is left to settle");
  }
  return outcome.value;
}

let handler: (input: unknown) => unknown;

function register(exported: typeof handler): void {
  if (typeof exported !== "function") throw new TypeError("the default export must be the tool's function");
  handler = exported;
}

/** Runs one call. longDigits says that the input has 16 digits in a row, as a number that would be rounded must. */
export function call(address: number, length: number, longDigits: number): void {
  try {
    let result = handler(longDigits ? parseExactly(native.decode(address, length)) : parseJSON(address, length));
    const promise = result as PromiseLike<unknown> | undefined;
    if (typeof promise?.then === "function") result = wait(promise);
    output(stringify(result) ?? "null");
  } catch (thrown) {
    end(thrown);
  }
}

/** Returns 1 to decline the snapshot. QuickJS itself reads the clock once, and its C library draws once. */
export function warm(freePages: number, clockReads: number, randomReads: number): number {
  if (clockReads > 1 || randomReads > 1) {
    log("Its script read the clock or drew a random number as it loaded, which every call would repeat; do that in the function.");
    return 1;
  }
  // A call that grows memory costs its instance, so the heap gets room now.
  void new ArrayBuffer(Math.min(Math.max(freePages - 2, 0) >> 1, 64) * 65536);
  return 0;
}

Math.random = random;
Object.assign(globalThis, {
  console: { log, info: log, warn: log, error: log, debug: log },
  self: globalThis,
  [Symbol.for("toolhost")]: { register, InvalidInput, HTTPError },
  ...{ clearTimeout, crypto, fetch, Headers, setTimeout, TextDecoder, TextEncoder, URL, URLSearchParams },
});

try {
  const text = encode(script.text + "\0");
  const name = encode(bundleName + "\0");
  script.text = "";
  wait(native.evaluate(native.address(text), text.length - 1, native.address(name)));
  while (runJob());
} catch (thrown) {
  end(thrown);
}
