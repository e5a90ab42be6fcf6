// fetch, over the import http_request. A message is a row of strings, each after its 4-byte length.

import { parseExactly } from "./json";
import { Headers, type PairsInit, URLSearchParams } from "./pairs";
import { bytesOf, decode, encode, TextDecoder } from "./text";
import { URL } from "./url";

const maxRedirects = 20;

interface RequestInit {
  method?: string;
  headers?: PairsInit;
  body?: string | URLSearchParams | ArrayBuffer | ArrayBufferView | null;
  redirect?: "follow" | "manual" | "error";
  timeout?: number;
}

export class HTTPError extends Error {
  override name = "HTTPError";

  constructor(
    readonly failure: string,
    message: string,
  ) {
    super(message);
  }
}

class Response {
  readonly #body: Uint8Array;
  redirected = false;

  constructor(
    readonly url: string,
    readonly status: number,
    readonly headers: Headers,
    body: Uint8Array,
  ) {
    this.#body = body;
  }

  get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  async bytes(): Promise<Uint8Array> {
    return this.#body.slice();
  }

  async arrayBuffer(): Promise<ArrayBuffer> {
    return this.#body.slice().buffer;
  }

  async text(): Promise<string> {
    return new TextDecoder().decode(this.#body);
  }

  async json(): Promise<unknown> {
    const text = await this.text();
    return /\d{16}/.test(text) ? parseExactly(text) : JSON.parse(text);
  }
}

function join(strings: Uint8Array[]): Uint8Array {
  const message = new Uint8Array(strings.reduce((size, string) => size + 4 + string.length, 0));
  const view = new DataView(message.buffer);
  let at = 0;
  for (const string of strings) {
    view.setUint32(at, string.length, true);
    message.set(string, at + 4);
    at += 4 + string.length;
  }
  return message;
}

function split(message: Uint8Array): Uint8Array[] {
  const view = new DataView(message.buffer);
  const strings = [];
  for (let at = 0; at < message.length; ) {
    const start = at + 4;
    at = start + view.getUint32(at, true);
    strings.push(message.subarray(start, at));
  }
  return strings;
}

function send(method: string, url: URL, headers: Headers, body: Uint8Array, timeout: number): Response {
  if (!native.http_request) throw new HTTPError("denied", "this tool was built without HTTP, as it never names fetch");
  const target = url.origin + url.pathname + url.search;
  const request = join([encode(method), encode(target), body, ...[...headers].flat().map(encode)]);
  const millis = Math.min(Math.max(Math.ceil(timeout), 0), 2 ** 31 - 1) | 0;
  const reply = new Uint8Array(native.http_request(native.address(request), request.length, millis, 0, 0));
  native.http_request(0, 0, 0, native.address(reply), reply.length);

  const [status, failure, content, ...fields] = split(reply);
  if (failure.length > 0) throw new HTTPError(decode(failure), decode(content));
  const received = new Headers();
  for (let i = 0; i < fields.length; i += 2) received.append(decode(fields[i]), decode(fields[i + 1]));
  return new Response(target, Number(decode(status)), received, content);
}

function encodeBody(body: RequestInit["body"], headers: Headers): Uint8Array {
  if (body === undefined || body === null) return new Uint8Array();
  if (body instanceof ArrayBuffer || ArrayBuffer.isView(body)) return bytesOf(body);
  const form = body instanceof URLSearchParams;
  if (!form && typeof body !== "string") throw new TypeError("a request's body is text or bytes; use JSON.stringify");
  if (!headers.has("content-type")) {
    headers.set("content-type", (form ? "application/x-www-form-urlencoded" : "text/plain") + ";charset=UTF-8");
  }
  return encode(String(body));
}

export async function fetch(resource: string | URL, init: RequestInit = {}): Promise<Response> {
  const headers = new Headers(init.headers);
  let url = new URL(resource);
  let method = (init.method ?? "GET").toUpperCase();
  let body = encodeBody(init.body, headers);
  for (let redirects = 0; ; redirects++) {
    const response = send(method, url, headers, body, init.timeout ?? 0);
    const { status } = response;
    const location = [301, 302, 303, 307, 308].includes(status) ? response.headers.get("location") : null;
    response.redirected = redirects > 0;
    if (location === null || init.redirect === "manual") return response;
    if (init.redirect === "error" || redirects === maxRedirects) {
      throw new HTTPError("failed", `${response.url} redirects, which is one redirect more than is allowed`);
    }
    const next = new URL(location, url);
    if (next.origin !== url.origin) {
      headers.delete("authorization");
      headers.delete("cookie");
    }
    if (status === 303 ? method !== "HEAD" : status < 303 && method === "POST") {
      method = "GET";
      body = new Uint8Array();
      headers.delete("content-type");
    }
    url = next;
  }
}
