"use strict";

const js = require("@eslint/js");

const used = ["Buffer", "URL", "URLSearchParams", "console", "setImmediate"];
const timers = ["setTimeout", "clearTimeout", "setInterval", "clearInterval"];
const globals = Object.fromEntries([...used, ...timers].map((name) => [name, "readonly"]));

module.exports = [js.configs.recommended, { languageOptions: { sourceType: "commonjs", globals } }];
