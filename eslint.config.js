import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", ".venv/"] },
  js.configs.recommended,
  { files: ["approval-ui/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["approval-ui/**"], languageOptions: { globals: globals.node } },
];
