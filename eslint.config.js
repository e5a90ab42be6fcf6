import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["**/*.ts"] })),
  // The type checker knows which of these each program really has.
  { languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
