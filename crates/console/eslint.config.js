"use strict";

const js = require("@eslint/js");

// The type checker knows the browser's names.
module.exports = [js.configs.recommended, { rules: { "no-undef": "off" } }];
