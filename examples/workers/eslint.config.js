module.exports = require("../../tests/sdk/js/eslint.config.js");
