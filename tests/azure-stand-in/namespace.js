"use strict";

const { Tokens } = require("./access");
const { Refusal } = require("./refusal");

/** All that the stand-in holds. It outlasts an outage, as Azure's data does. */
class Namespace {
  settings = {
    idleLinkMs: 600_000,
    idleConnectionMs: 300_000,
    maxMessageBytes: 256 * 1024,
    maxEventBytes: 1024 * 1024,
    /** @type {number | null} The Standard tier has 1000. */
    creditsPerSecond: null,
  };
  tokens = new Tokens();
  /** @type {Map<string, import("./servicebus/entity").Entity>} By path in lower case. */
  entities = new Map();
  /** @type {Map<string, import("./eventhubs/hub").Hub>} By name in lower case. */
  hubs = new Map();
  /** @type {Record<string, number>} How often each operation was asked for. */
  counts = {};
  #second = 0;
  #spent = 0;

  /** @param {string} operation */
  count(operation) {
    this.counts[operation] = (this.counts[operation] ?? 0) + 1;
  }

  /** Counts an operation, and throttles it if this second's credits are used up. @param {string} operation */
  charge(operation, credits = 1) {
    this.count(operation);
    const second = Math.floor(Date.now() / 1000);
    if (second !== this.#second) [this.#second, this.#spent] = [second, 0];
    if (this.#spent >= (this.settings.creditsPerSecond ?? Infinity)) {
      this.count("throttled");
      const advice = "Error code: 50009. Please wait 2 seconds and try again.";
      throw new Refusal("busy", `The request was terminated because the namespace is being throttled. ${advice}`);
    }
    this.#spent += credits;
  }

  /** As a service update does. No delivery is counted. */
  loseLocks() {
    for (const entity of this.entities.values()) entity.loseLocks();
  }
}

/** @param {string} path */
function notFound(path) {
  return new Refusal("notFound", `The messaging entity '${path}' could not be found.`);
}

/** @param {Buffer} bytes @param {number} limit */
function checkSize(bytes, limit) {
  if (bytes.length <= limit) return;
  throw new Refusal("tooLarge", `The message (${bytes.length} bytes) exceeds the limit (${limit} bytes) of the link.`);
}

module.exports = { Namespace, checkSize, notFound };
