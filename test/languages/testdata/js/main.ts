// Does what "op" says, so that a test can try each part of the SDK.
import { HTTPError, InvalidInput } from "toolhost";

import { culprit } from "./culprit";

let calls = await Promise.resolve(100);
const { random } = Math;

function descend(depth: number): number {
  return descend(depth + 1) + 1;
}

async function request({ url, ...init }: { url: string; method: string; body: string }): Promise<unknown> {
  try {
    const response = await fetch(url, { ...init, headers: { "X-Question": "why" } });
    return { status: response.status, answer: response.headers.get("x-answer"), body: await response.text() };
  } catch (error) {
    return { failure: error instanceof HTTPError ? error.failure : String(error) };
  }
}

export default function probe({ op, value }: { op: string; value: never }): unknown {
  switch (op) {
    case "echo":
      return value;
    case "half":
      return value / 2;
    case "count":
      return ++calls;
    case "random":
      return random();
    case "log":
      console.error("to", "stderr");
      return console.log("to stdout");
    case "invalid":
      throw new InvalidInput("mend é");
    case "fail":
      return Promise.reject(new Error("broke é"));
    case "crash":
      console.log("last words");
      return culprit(undefined);
    case "recurse":
      return descend(0);
    case "hog":
      return Array.from({ length: 1 << 20 }, () => new Uint8Array(1 << 20));
    case "http":
      return request(value);
    case "evaluate":
      return (0, eval)(value);
  }
}
