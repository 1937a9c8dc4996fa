import babelParser from "@babel/eslint-parser";
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", ".venv/", "**/dist/"] },
  js.configs.recommended,
  { files: ["approval-ui/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["approval-ui/**"], languageOptions: { globals: globals.node } },
  {
    files: ["**/*.ts"],
    languageOptions: {
      parser: babelParser,
      parserOptions: { requireConfigFile: false, babelOptions: { plugins: ["@babel/plugin-syntax-typescript"] } },
    },
    // Only tsc can tell these for types, so it checks them.
    rules: { "no-undef": "off", "no-unused-vars": "off" },
  },
];
