// Headers and URLSearchParams, which are both lists of names and values.

import { decode, encode } from "./text";

type Pair = [string, string];
export type PairsInit = Record<string, string> | Iterable<readonly [string, string]>;

class Pairs {
  protected list: Pair[] = [];

  constructor(init: PairsInit = []) {
    for (const [name, value] of Symbol.iterator in init ? init : Object.entries(init)) {
      this.list.push([this.key(name), String(value)]);
    }
  }

  protected key(name: string): string {
    return String(name);
  }

  append(name: string, value: string): void {
    this.list.push([this.key(name), String(value)]);
  }

  set(name: string, value: string): void {
    const place = this.list.findIndex(([key]) => key === this.key(name));
    this.delete(name);
    this.list.splice(place < 0 ? this.list.length : place, 0, [this.key(name), String(value)]);
  }

  delete(name: string): void {
    this.list = this.list.filter(([key]) => key !== this.key(name));
  }

  getAll(name: string): string[] {
    return this.list.filter(([key]) => key === this.key(name)).map(([, value]) => value);
  }

  has(name: string): boolean {
    return this.getAll(name).length > 0;
  }

  entries(): IterableIterator<Pair> {
    return this.list.map(([name, value]): Pair => [name, value]).values();
  }

  keys(): IterableIterator<string> {
    return this.list.map(([name]) => name).values();
  }

  values(): IterableIterator<string> {
    return this.list.map(([, value]) => value).values();
  }

  forEach(visit: (value: string, name: string) => void): void {
    for (const [name, value] of this) visit(value, name);
  }

  [Symbol.iterator](): IterableIterator<Pair> {
    return this.entries();
  }
}

export class Headers extends Pairs {
  protected override key(name: string): string {
    return String(name).toLowerCase();
  }

  get(name: string): string | null {
    return this.has(name) ? this.getAll(name).join(", ") : null;
  }
}

/** Writes what matches unsafe as %XX. */
export function escape(text: string, unsafe: RegExp): string {
  const hex = (byte: number): string => "%" + byte.toString(16).toUpperCase().padStart(2, "0");
  return text.replace(unsafe, (run) => Array.from(encode(run), hex).join(""));
}

function unescapeField(text: string): string {
  const bytes = (run: string): Uint8Array => Uint8Array.from(run.slice(1).split("%"), (hex) => parseInt(hex, 16));
  return text.replaceAll("+", " ").replace(/(?:%[0-9a-f]{2})+/gi, (run) => decode(bytes(run)));
}

function parseQuery(query: string): Pair[] {
  const fields = query.replace(/^\?/, "").split("&").filter(Boolean);
  return fields.map((field) => {
    const [name, ...value] = field.split("=");
    return [unescapeField(name), unescapeField(value.join("="))];
  });
}

export class URLSearchParams extends Pairs {
  constructor(init?: string | PairsInit) {
    super(typeof init === "string" ? parseQuery(init) : init);
  }

  get(name: string): string | null {
    return this.getAll(name)[0] ?? null;
  }

  override toString(): string {
    const field = (text: string): string => escape(text, /[^\w*.\- ]+/g).replaceAll(" ", "+");
    return this.list.map((pair) => pair.map(field).join("=")).join("&");
  }
}
