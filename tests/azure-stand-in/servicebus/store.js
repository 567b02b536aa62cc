"use strict";

const { randomBytes } = require("node:crypto");
const { Refusal } = require("../refusal");
const { types } = require("../wire");
const { Line } = require("./line");
const { Sessions } = require("./sessions");

/**
 * @typedef {object} Entry A message in one queue, subscription or dead-letter queue.
 * @property {import("../message").Message} message
 * @property {number} sequence
 * @property {number} enqueued
 * @property {number} expires
 * @property {number} deliveries Those that have ended without success.
 * @property {object} changes Application properties that were set since it was sent.
 * @property {boolean} [deferred]
 */
/** @typedef {{token: Buffer, entry: Entry, until: number, timer?: NodeJS.Timeout}} Lock */
/** @typedef {"complete" | "abandon" | "release" | "defer" | "dead-letter"} Ending */

/** The messages that receivers compete for, and their locks. */
class Store {
  /** @type {Map<number, Entry>} By sequence number. */
  entries = new Map();
  /** @type {Map<string, Lock>} By token, in hex. */
  locks = new Map();
  /** @type {Map<string | undefined, Line<Entry>>} By session. */
  lines = new Map();
  /** @type {Set<import("../wire").Outlet>} */
  receivers = new Set();
  /** @type {Sessions} */
  sessions = new Sessions(this);
  bytes = 0;

  /** @param {import("./entity").Entity} entity @param {Store} [deadLetters] Absent in a dead-letter queue itself. */
  constructor(entity, deadLetters) {
    this.entity = entity;
    this.deadLetters = deadLetters;
    this.hasSessions = Boolean(deadLetters) && entity.is("RequiresSession");
  }

  /** @param {Entry} entry */
  add(entry) {
    this.entries.set(entry.sequence, entry);
    this.bytes += entry.message.bytes.length;
    if (this.hasSessions && entry.message.sessionId === undefined) this.#bury(entry, "Session id is null.");
    else this.#offer(entry);
  }

  /** The next message to deliver. As in Azure, expiry is only noticed now. @param {string} [sessionId] */
  first(sessionId) {
    const line = this.lines.get(sessionId);
    for (let entry; (entry = line?.first); line?.shift()) {
      if (entry.expires > Date.now()) return entry;
      if (this.entity.is("DeadLetteringOnMessageExpiration")) this.#bury(entry, "TTLExpiredException");
      else this.#remove(entry);
    }
    this.lines.delete(sessionId);
    return undefined;
  }

  /** Locks the first message, or a deferred one. In a session, the session's lock covers it. @param {Entry} entry */
  lock(entry) {
    if (!entry.deferred) this.lines.get(this.sessionOf(entry))?.shift();
    /** @type {Lock} */
    const lock = { token: randomBytes(16), entry, until: Date.now() + this.entity.duration("LockDuration") };
    this.locks.set(lock.token.toString("hex"), lock);
    if (!this.hasSessions) this.renew(lock);
    return lock;
  }

  /** @param {Buffer} token */
  held(token) {
    const lock = this.locks.get(token.toString("hex"));
    if (lock) return lock;
    if (this.hasSessions) throw new Refusal("sessionLockLost", "The session lock has expired. Accept a new session.");
    throw new Refusal("lockLost", "The lock supplied is invalid. It has expired, or the message has been removed.");
  }

  /** @param {Lock} lock */
  renew(lock) {
    const duration = this.entity.duration("LockDuration");
    clearTimeout(lock.timer);
    lock.timer = setTimeout(() => this.end(lock, "abandon"), duration);
    return (lock.until = Date.now() + duration);
  }

  /** @param {Lock} lock @param {Ending} ending @param {object} [changes] */
  end({ token, entry, timer }, ending, changes) {
    if (ending === "dead-letter" && !this.deadLetters) {
      throw new Refusal("notAllowed", "A message in a dead-letter queue cannot be dead-lettered.");
    }
    clearTimeout(timer);
    this.locks.delete(token.toString("hex"));
    Object.assign(entry.changes, changes);
    if (ending === "abandon") entry.deliveries++;
    if (ending === "defer") entry.deferred = true;
    const usedUp = this.deadLetters && entry.deliveries >= Number(this.entity.description.MaxDeliveryCount);
    if (ending === "complete") this.#remove(entry);
    else if (ending === "dead-letter") this.#bury(entry);
    else if (usedUp) this.#bury(entry, "MaxDeliveryCountExceeded");
    else if (!entry.deferred) this.#offer(entry);
  }

  loseLocks() {
    this.sessions.loseLocks();
    for (const lock of this.locks.values()) this.end(lock, "release");
  }

  /** @param {number} from @param {number} count @param {string} [sessionId] */
  peek(from, count, sessionId) {
    const shown = (/** @type {Entry} */ entry) =>
      entry.sequence >= from && (sessionId === undefined || entry.message.sessionId === sessionId);
    const entries = [...this.entries.values()].filter(shown);
    return entries.sort((a, b) => a.sequence - b.sequence).slice(0, count);
  }

  /** @param {Entry} entry */
  sessionOf(entry) {
    return this.hasSessions ? entry.message.sessionId : undefined;
  }

  /** @param {Entry} entry */
  #offer(entry) {
    const sessionId = this.sessionOf(entry);
    const line = this.lines.get(sessionId) ?? new Line();
    this.lines.set(sessionId, line);
    line.add(entry);
    for (const receiver of this.receivers) receiver.wake();
    this.sessions.wake();
  }

  /** @param {Entry} entry */
  #remove(entry) {
    this.entries.delete(entry.sequence);
    this.bytes -= entry.message.bytes.length;
  }

  /** @param {Entry} entry @param {string} [reason] The broker's own. */
  #bury(entry, reason) {
    this.#remove(entry);
    const why = reason && { DeadLetterReason: reason, DeadLetterErrorDescription: "Moved by the broker." };
    this.deadLetters?.add({ ...entry, expires: Infinity, deferred: false, changes: { ...entry.changes, ...why } });
  }
}

/** A message as a receiver sees it. @param {Entry} entry @param {Lock} [lock] */
function present({ message, sequence, enqueued, deliveries, changes, deferred }, lock) {
  const annotations = {
    "x-opt-sequence-number": types.wrap_long(sequence),
    "x-opt-enqueued-time": new Date(enqueued),
    "x-opt-locked-until": lock && new Date(lock.until),
    "x-opt-message-state": types.wrap_int(deferred ? 1 : 0),
  };
  return message.encode({ annotations, deliveryCount: deliveries, applicationProperties: changes });
}

module.exports = { Store, present };
