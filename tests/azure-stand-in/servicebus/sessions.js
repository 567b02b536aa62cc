"use strict";

const { Refusal } = require("../refusal");

/** @typedef {import("../wire").Outlet} Outlet */
/** @typedef {{id: string, link: Outlet, timer?: NodeJS.Timeout}} Hold */

/** Which receiver holds each session of a store. */
class Sessions {
  /** @type {Map<string, Hold>} */
  #holds = new Map();
  /** @type {Map<Outlet, (id: string) => void>} Receivers that wait for any session. */
  #waiting = new Map();
  /** @type {Map<string, Buffer | null>} */
  states = new Map();
  #store;

  /** @param {import("./store").Store} store */
  constructor(store) {
    this.#store = store;
  }

  /** Returns when the lock ends. @param {string} id @param {Outlet} link */
  hold(id, link) {
    if (this.#holds.has(id)) throw new Refusal("sessionTaken", `The session '${id}' is locked by another receiver.`);
    const hold = { id, link };
    this.#holds.set(id, hold);
    link.whenClosed.push(() => this.#end(hold, "release"));
    return this.renew(id);
  }

  /** Calls `found` once a session has messages and no holder. @param {Outlet} link @param {number} patience @param {(id: string) => void} found */
  awaitFree(link, patience, found) {
    const giveUp = () => this.#waiting.has(link) && link.close(new Refusal("timeout", "No session became available."));
    const timer = setTimeout(giveUp, patience);
    this.#waiting.set(link, found);
    link.whenClosed.push(() => {
      clearTimeout(timer);
      this.#waiting.delete(link);
    });
    this.wake();
  }

  wake() {
    if (this.#waiting.size) setImmediate(() => this.#match());
  }

  /** @param {string} id */
  held(id) {
    const hold = this.#holds.get(id);
    if (!hold) throw lost();
    return hold;
  }

  /** @param {string} id */
  renew(id) {
    const [hold, duration] = [this.held(id), this.#store.entity.duration("LockDuration")];
    clearTimeout(hold.timer);
    hold.timer = setTimeout(() => {
      this.#end(hold, "abandon");
      hold.link.close(lost());
    }, duration);
    return Date.now() + duration;
  }

  loseLocks() {
    for (const { link } of this.#holds.values()) link.close(lost());
  }

  #match() {
    for (const [link, found] of this.#waiting) {
      const free = [...this.#store.lines.keys()].filter((id) => id !== undefined && !this.#holds.has(id));
      const [oldest] = free.flatMap((id) => this.#store.first(id) ?? []).sort((a, b) => a.sequence - b.sequence);
      if (!oldest) return;
      this.#waiting.delete(link);
      found(String(oldest.message.sessionId));
    }
  }

  /** A lock that expires counts a delivery, and one that is given up does not. @param {Hold} hold @param {"abandon" | "release"} ending */
  #end(hold, ending) {
    if (this.#holds.get(hold.id) !== hold) return;
    clearTimeout(hold.timer);
    this.#holds.delete(hold.id);
    for (const lock of this.#store.locks.values()) {
      if (lock.entry.message.sessionId === hold.id) this.#store.end(lock, ending);
    }
    this.wake();
  }
}

function lost() {
  return new Refusal("sessionLockLost", "The session lock has expired. Accept a new session.");
}

module.exports = { Sessions };
