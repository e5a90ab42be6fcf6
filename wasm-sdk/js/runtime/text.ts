// UTF-8.

export function encode(text: string): Uint8Array {
  return native.encode(text.toWellFormed());
}

export function decode(bytes: Uint8Array): string {
  return bytes.length === 0 ? "" : native.decode(native.address(bytes), bytes.length).toWellFormed();
}

export function bytesOf(data: ArrayBuffer | ArrayBufferView): Uint8Array {
  return ArrayBuffer.isView(data) ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength) : new Uint8Array(data);
}

export class TextEncoder {
  readonly encoding = "utf-8";

  encode(text = ""): Uint8Array {
    return encode(String(text));
  }
}

export class TextDecoder {
  readonly encoding = "utf-8";
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;

  constructor(label = "utf-8", options: { fatal?: boolean; ignoreBOM?: boolean } = {}) {
    if (!/^utf-?8$/i.test(label)) throw new RangeError(`TextDecoder reads only UTF-8 here, not ${label}`);
    this.fatal = Boolean(options.fatal);
    this.ignoreBOM = Boolean(options.ignoreBOM);
  }

  decode(data: ArrayBuffer | ArrayBufferView = new Uint8Array(), options?: { stream?: boolean }): string {
    if (options?.stream) throw new TypeError("TextDecoder reads only whole texts here; join the bytes first");
    const bytes = bytesOf(data);
    const text = decode(bytes);
    if (this.fatal && text.includes("\uFFFD")) {
      const again = encode(text);
      if (again.length !== bytes.length || again.some((byte, i) => byte !== bytes[i])) {
        throw new TypeError("the bytes are not UTF-8");
      }
    }
    return !this.ignoreBOM && text.startsWith("\uFEFF") ? text.slice(1) : text;
  }
}
