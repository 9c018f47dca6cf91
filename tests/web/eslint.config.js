// For all the JavaScript in the repository. Paths are from its root, where .ci/run calls ESLint.

import js from "@eslint/js";
import globals from "globals";

const parsesMarkup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-eval": "error", "no-var": "error", "prefer-const": "error" } },
  {
    files: ["broker/web/**"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...parsesMarkup.map((property) => ({
          property,
          message: "Untrusted text must stay text.",
        })),
      ],
    },
  },
  // A browser test holds functions that run in the page.
  {
    files: ["tests/web/**"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
  {
    files: ["tests/apps/**", "tests/mqtt/clients/**"],
    languageOptions: { globals: globals.node, sourceType: "commonjs" },
  },
];
