// Stack traces that name the author's files, not the bundle.

export const bundleName = "tool.js";

const base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/** For each line of the bundle, its segments: column, and the source's index, line and column, all from 0. */
const lines: number[][][] = [];
const position = [0, 0, 0, 0, 0];
let offset = 0;

function readLine(): number[][] {
  const segments: number[][] = [];
  let field = 0;
  let value = 0;
  let shift = 0;
  for (position[0] = 0; ; ) {
    const letter = script.mappings[offset++] ?? ";";
    if (letter === "," || letter === ";") {
      if (field >= 4) segments.push(position.slice(0, 4));
      if (letter === ";") return segments;
      field = 0;
      continue;
    }
    const digit = base64.indexOf(letter);
    value |= (digit & 31) << shift;
    shift += 5;
    if (digit < 32) {
      position[field++] += value & 1 ? -(value >>> 1) : value >>> 1;
      value = shift = 0;
    }
  }
}

function locate(place: string, line: string, column: string): string {
  while (lines.length < Number(line)) lines.push(readLine());
  const segments = lines[Number(line) - 1] ?? [];
  const found = segments.findLast(([start]) => start < Number(column)) ?? segments[0];
  return found ? `${script.sources[found[1]]}:${found[2] + 1}:${found[3] + 1}` : place;
}

/** An error's name and message, and its frames outside the runtime. */
export function describeError(error: Error): string {
  const frames = String(error.stack ?? "")
    .split("\n")
    .filter((frame) => frame.includes(bundleName + ":"))
    .map((frame) => frame.replace(/tool\.js:(\d+):(\d+)/, locate));
  return [String(error), ...frames].join("\n");
}
