"use strict";

/** Each way to say no: its AMQP condition, and its status in a reply or over HTTP. */
const KINDS = /** @type {const} */ ({
  argument: ["com.microsoft:argument-error", 400],
  outOfRange: ["com.microsoft:argument-out-of-range", 400],
  notAllowed: ["amqp:not-allowed", 400],
  unauthorized: ["amqp:unauthorized-access", 401],
  disabled: ["com.microsoft:entity-disabled", 403],
  full: ["amqp:resource-limit-exceeded", 403],
  tooLarge: ["amqp:link:message-size-exceeded", 403],
  notFound: ["amqp:not-found", 404],
  messageNotFound: ["com.microsoft:message-not-found", 404],
  timeout: ["com.microsoft:timeout", 408],
  exists: ["com.microsoft:entity-already-exists", 409],
  lockLost: ["com.microsoft:message-lock-lost", 410],
  sessionLockLost: ["com.microsoft:session-lock-lost", 410],
  sessionTaken: ["com.microsoft:session-cannot-be-locked", 410],
  stolen: ["amqp:link:stolen", 410],
  forced: ["amqp:link:detach-forced", 410],
  notImplemented: ["amqp:not-implemented", 501],
  busy: ["com.microsoft:server-busy", 503],
});

class Refusal extends Error {
  /** @param {keyof typeof KINDS} kind @param {string} description */
  constructor(kind, description) {
    super(description);
    this.condition = KINDS[kind][0];
    this.status = KINDS[kind][1];
  }

  toAmqp() {
    return { condition: this.condition, description: this.message, info: null };
  }
}

/**
 * Runs `action`, and gives its refusal to `refused`. Any other error is a fault of the stand-in, and goes on up.
 * @template T @param {() => T} action @param {(refusal: Refusal) => T} refused @returns {T}
 */
function attempt(action, refused) {
  try {
    return action();
  } catch (error) {
    if (error instanceof Refusal) return refused(error);
    throw error;
  }
}

module.exports = { Refusal, attempt };
