// Greets someone. The schemas are in tool.yaml, and toolhost.d.ts lists what a tool can use.
import { InvalidInput } from "toolhost";

/**
 * @param {{ name: string }} input
 * @returns {{ greeting: string }}
 */
export default function greet(input) {
  const name = input.name.trim();
  if (name === "") throw new InvalidInput("name is blank; say whom to greet");
  return { greeting: `Hello, ${name}!` };
}
