// The log, randomness and timers, over WASI.

import { describeError } from "./stack";
import { bytesOf, encode } from "./text";

// Room for the records that WASI reads and writes.
const scratch = new Uint8Array(96);
const words = new Int32Array(scratch.buffer);
const base = native.address(scratch);

function describe(value: unknown): string {
  if (value instanceof Error) return describeError(value);
  if (typeof value !== "object") return String(value);
  try {
    return JSON.stringify(value, (_, part) => (part instanceof Map || part instanceof Set ? [...part] : part));
  } catch {
    return "[an object that JSON cannot hold]";
  }
}

export function log(...values: unknown[]): void {
  const line = encode(values.map(describe).join(" ") + "\n");
  words[0] = native.address(line);
  words[1] = line.length;
  native.fd_write(2, base, 1, (base + 8) | 0);
}

function getRandomValues<T extends ArrayBufferView>(array: T): T {
  if (array.byteLength > 0) native.random_get(native.address(bytesOf(array)), array.byteLength);
  return array;
}

function randomUUID(): string {
  const bytes = getRandomValues(new Uint8Array(16));
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  const hex = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return hex.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export const crypto = { getRandomValues, randomUUID };

// QuickJS's own generator would be in the snapshot. This pool is empty there, so each call fills it anew.
const pool = new Uint32Array(128);
let drawn = pool.length;

export function random(): number {
  if (drawn === pool.length) {
    getRandomValues(pool);
    drawn = 0;
  }
  return ((pool[drawn++] >>> 11) * 2 ** 32 + pool[drawn++]) / 2 ** 53;
}

interface Timer {
  id: number;
  due: number;
}

/** A binary heap, soonest first. A timer that was cleared stays in it, with no callback. */
const timers: Timer[] = [];
const callbacks = new Map<number | undefined, () => void>();
let lastID = 0;

const before = (a: Timer, b: Timer): boolean => (a.due - b.due || a.id - b.id) < 0;

export function setTimeout(callback: (...args: unknown[]) => void, delay = 0, ...args: unknown[]): number {
  const timer = { id: ++lastID, due: performance.now() + Math.min(delay > 0 ? Number(delay) : 0, 2 ** 31) };
  callbacks.set(timer.id, () => callback(...args));
  let i = timers.length;
  for (; i > 0 && before(timer, timers[(i - 1) >> 1]); i = (i - 1) >> 1) timers[i] = timers[(i - 1) >> 1];
  timers[i] = timer;
  return timer.id;
}

export function clearTimeout(id: number | undefined): void {
  callbacks.delete(id);
}

function takeSoonest(): Timer {
  const soonest = timers[0];
  const last = timers[timers.length - 1];
  let i = 0;
  for (let child = 1; child < timers.length - 1; i = child, child = 2 * i + 1) {
    if (before(timers[child + 1], timers[child])) child++;
    if (!before(timers[child], last)) break;
    timers[i] = timers[child];
  }
  timers[i] = last;
  timers.pop();
  return soonest;
}

function sleep(millis: number): void {
  scratch.fill(0);
  words[4] = 1; // the monotonic clock
  new DataView(scratch.buffer).setBigUint64(24, BigInt(Math.ceil(millis * 1e6)), true);
  native.poll_oneoff(base, (base + 48) | 0, 1, (base + 80) | 0);
}

/** Waits for the next timer and runs it. It returns false if there is none. */
export function runTimer(): boolean {
  while (timers.length > 0) {
    const { id, due } = takeSoonest();
    const callback = callbacks.get(id);
    if (callback) {
      callbacks.delete(id);
      const wait = due - performance.now();
      if (wait > 0) sleep(wait);
      callback();
      return true;
    }
  }
  return false;
}
