// What a tool has besides ECMAScript itself. A tool is the default export of main.js or main.ts:
// a function, async or not, from the input to the result.

declare module "toolhost" {
  /** Ends the call with invalid_input. Say what to change: a model reads the message to mend its call. */
  export class InvalidInput extends Error {}

  /** What fetch rejects with when a request has no answer from a server. */
  export class HTTPError extends Error {
    readonly failure: "denied" | "limit" | "timeout" | "failed";
  }
}

/** Each method adds a line to the call's log. */
declare const console: Record<"log" | "info" | "warn" | "error" | "debug", (...values: unknown[]) => void>;

declare const crypto: {
  getRandomValues<T extends ArrayBufferView>(array: T): T;
  randomUUID(): string;
};

declare const performance: { now(): number };

declare function atob(base64: string): string;
declare function btoa(binary: string): string;
declare function queueMicrotask(callback: () => void): void;
declare function setTimeout<A extends unknown[]>(callback: (...args: A) => void, delay?: number, ...args: A): number;
declare function clearTimeout(id: number | undefined): void;

declare class TextEncoder {
  encode(text?: string): Uint8Array;
}

/** Only UTF-8, and whole texts. */
declare class TextDecoder {
  constructor(label?: string, options?: { fatal?: boolean; ignoreBOM?: boolean });
  decode(bytes?: ArrayBuffer | ArrayBufferView): string;
}

type PairsInit = Record<string, string> | Iterable<readonly [string, string]>;

interface Pairs extends Iterable<[string, string]> {
  append(name: string, value: string): void;
  set(name: string, value: string): void;
  delete(name: string): void;
  get(name: string): string | null;
  getAll(name: string): string[];
  has(name: string): boolean;
  entries(): IterableIterator<[string, string]>;
  keys(): IterableIterator<string>;
  values(): IterableIterator<string>;
  forEach(visit: (value: string, name: string) => void): void;
}

type Headers = Pairs;
declare const Headers: new (init?: PairsInit) => Headers;

type URLSearchParams = Pairs;
declare const URLSearchParams: new (init?: string | PairsInit) => URLSearchParams;

/** Only URLs of the form scheme://host/path, with an ASCII host and no password. */
declare class URL {
  constructor(url: string | URL, base?: string | URL);
  protocol: string;
  hostname: string;
  port: string;
  pathname: string;
  search: string;
  hash: string;
  readonly searchParams: URLSearchParams;
  readonly host: string;
  readonly origin: string;
  readonly href: string;
}

interface RequestInit {
  method?: string;
  headers?: PairsInit;
  body?: string | URLSearchParams | ArrayBuffer | ArrayBufferView | null;
  redirect?: "follow" | "manual" | "error";
  /** Shortens the time that each request may take, in milliseconds. */
  timeout?: number;
}

interface Response {
  readonly url: string;
  readonly status: number;
  readonly ok: boolean;
  readonly redirected: boolean;
  readonly headers: Headers;
  text(): Promise<string>;
  json(): Promise<unknown>;
  bytes(): Promise<Uint8Array>;
  arrayBuffer(): Promise<ArrayBuffer>;
}

/** Makes a request under the manifest's grants.egress. Requests run one at a time. */
declare function fetch(url: string | URL, init?: RequestInit): Promise<Response>;
