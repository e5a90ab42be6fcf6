// JSON in which an integer too large for a number is a BigInt, so that no digit of it is lost.

function keepDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  const source = context?.source;
  const rounded = typeof value === "number" && !Number.isSafeInteger(value);
  return rounded && source !== undefined && /^-?\d+$/.test(source) ? BigInt(source) : value;
}

export function parseExactly(text: string): unknown {
  return JSON.parse(text, keepDigits);
}

Object.defineProperty(BigInt.prototype, "toJSON", {
  configurable: true,
  writable: true,
  value(this: bigint): unknown {
    return JSON.rawJSON(String(this));
  },
});
