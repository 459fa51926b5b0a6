// ESLint's recommended rules, taken from ESLint itself so that no other package is needed.
const { createRequire } = require("node:module");
const { realpathSync } = require("node:fs");

const { builtinRules } = createRequire(realpathSync(process.argv[1]))("eslint/use-at-your-own-risk");
const recommended = [...builtinRules].filter(([, rule]) => rule.meta.docs.recommended);

// Undefined names are left to the type checker, which knows the browser's.
module.exports = [{ rules: { ...Object.fromEntries(recommended.map(([name]) => [name, "error"])), "no-undef": "off" } }];
