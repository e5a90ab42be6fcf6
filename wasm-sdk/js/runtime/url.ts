// URLs of the form scheme://host/path, which is all that fetch can use. The host checks each one again.

import { escape, URLSearchParams } from "./pairs";

const shape = /^([a-z][a-z\d+.-]*:)?(?:\/\/([^/?#]*))?([^?#]*)(\?[^#]*)?(#.*)?$/is;
const authority = /^([\w.~-]+|\[[\da-f:.]+\])(?::(\d{0,5}))?$/i;
const usualPorts: Record<string, string> = { "http:": "80", "https:": "443" };

function cleanPath(path: string): string {
  const kept: string[] = [];
  const parts = path.replace(/^\//, "").split("/");
  parts.forEach((part, i) => {
    const dots = part.replace(/%2e/gi, ".");
    if (dots === "..") kept.pop();
    if (dots !== "." && dots !== "..") kept.push(part);
    else if (i === parts.length - 1) kept.push("");
  });
  return escape("/" + kept.join("/"), /[^!$-;=@-[\]_a-z|~]+/g);
}

export class URL {
  protocol: string;
  hostname: string;
  port: string;
  hash: string;
  #path = "/";
  #query = "";
  #params?: URLSearchParams;
  /** What #params held when it agreed with #query, which is kept as it was written until they differ. */
  #unchanged = "";

  constructor(url: string | URL, base?: string | URL) {
    const [, protocol, host, path = "", query, hash = ""] = shape.exec(String(url).trim()) ?? [];
    const parent = base === undefined || protocol ? undefined : new URL(base);
    const place = authority.exec(host ?? parent?.host ?? "");
    this.protocol = (protocol ?? parent?.protocol ?? "").toLowerCase();
    if (!this.protocol || !place || Number(place[2]) > 65535) {
      throw new TypeError(`${JSON.stringify(url)} is not a URL like https://host/path, with an ASCII host and no password`);
    }
    const port = place[2] ? String(Number(place[2])) : "";
    this.hostname = place[1].toLowerCase();
    this.port = port === usualPorts[this.protocol] ? "" : port;
    this.hash = hash === "#" ? "" : hash;
    if (!parent || host !== undefined || path.startsWith("/")) {
      this.pathname = path;
    } else {
      this.pathname = path ? parent.pathname.slice(0, parent.pathname.lastIndexOf("/") + 1) + path : parent.pathname;
    }
    this.search = query ?? (parent && host === undefined && !path ? parent.search : "");
  }

  get pathname(): string {
    return this.#path;
  }

  set pathname(path: string) {
    this.#path = cleanPath(path);
  }

  get search(): string {
    const edited = this.#params?.toString() ?? this.#unchanged;
    const query = edited === this.#unchanged ? this.#query : edited;
    return query && "?" + query;
  }

  set search(query: string) {
    this.#query = escape(query.replace(/^\?/, ""), /[^!$-&(-;=?-~]+/g);
    this.#params = undefined;
  }

  get searchParams(): URLSearchParams {
    if (!this.#params) {
      this.#params = new URLSearchParams("?" + this.#query);
      this.#unchanged = this.#params.toString();
    }
    return this.#params;
  }

  get host(): string {
    return this.hostname + (this.port && ":" + this.port);
  }

  get origin(): string {
    return this.protocol + "//" + this.host;
  }

  get href(): string {
    return this.origin + this.pathname + this.search + (this.hash && "#" + this.hash.replace(/^#/, ""));
  }

  toString(): string {
    return this.href;
  }

  toJSON(): string {
    return this.href;
  }
}
