// What the linker in internal/build/quickjs gives the runtime. A number that is passed in must be a 32-bit integer.

declare const native: {
  /** Where an array's bytes lie in the module's memory. */
  address(bytes: Uint8Array): number;
  encode(text: string): Uint8Array;
  decode(address: number, length: number): string;
  /** These two need a NUL after the text. */
  parseJSON(address: number, length: number): unknown;
  evaluate(address: number, length: number, name: number): Promise<unknown>;
  /** Runs one promise job. It returns 0 if there was none, and throws what the job threw. */
  runJob(): number;
  output(text: string): void;

  // The host's imports.
  fail(kind: number, address: number, length: number): never;
  http_request?(address: number, length: number, millis: number, buffer: number, room: number): number;
  fd_write(fd: number, vector: number, count: number, written: number): number;
  poll_oneoff(subscriptions: number, events: number, count: number, due: number): number;
  random_get(address: number, length: number): number;
  proc_exit(status: number): never;
};

/** The tool's bundle, and for each of its lines ten hex digits: four for its source, and six for its line there. */
declare const script: { text: string; sources: string[]; lines: string };

declare const performance: { now(): number };

interface JSON {
  rawJSON(text: string): unknown;
}
