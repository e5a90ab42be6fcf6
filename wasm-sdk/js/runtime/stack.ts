// Stack traces that name the author's files, not the bundle.

export const bundleName = "tool.js";

function locate(place: string, bundleLine: string): string {
  const at = (Number(bundleLine) - 1) * 10;
  const line = parseInt(script.lines.slice(at + 4, at + 10), 16);
  return line ? `${script.sources[parseInt(script.lines.slice(at, at + 4), 16)]}:${line}` : place;
}

/** An error's name and message, and its frames outside the runtime. */
export function describeError(error: Error): string {
  const frames = String(error.stack ?? "")
    .split("\n")
    .filter((frame) => frame.includes(bundleName + ":"))
    .map((frame) => frame.replace(/tool\.js:(\d+):\d+/, locate));
  return [String(error), ...frames].join("\n");
}
