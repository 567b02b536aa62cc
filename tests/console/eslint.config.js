"use strict";

const js = require("@eslint/js");

const globals = Object.fromEntries(["console", "document", "process"].map((name) => [name, "readonly"]));

module.exports = [js.configs.recommended, { languageOptions: { sourceType: "commonjs", globals } }];
