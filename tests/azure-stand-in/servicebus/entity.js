"use strict";

const { randomUUID } = require("node:crypto");
const { notFound } = require("../namespace");
const { Refusal } = require("../refusal");
const { checkName, describe, milliseconds } = require("./description");
const { Store } = require("./store");

/** @typedef {import("../message").Message} Message */
/** @typedef {import("../namespace").Namespace} Namespace */
/** @typedef {import("./description").Kind} Kind */

const SUBSCRIPTION = /^(.+)\/subscriptions\/([^/]+)$/i;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** A queue, a topic or a subscription. */
class Entity {
  created = new Date();
  /** @type {Set<Entity>} */
  subscriptions = new Set();
  /** @type {Set<import("../wire").Link>} */
  links = new Set();
  /** @type {Map<number, {message: Message, timer: NodeJS.Timeout}>} By sequence number. */
  scheduled = new Map();
  /** @type {Map<unknown, number>} When each message id was last taken, for duplicate detection. */
  #seen = new Map();
  #sequence = 0;

  /** @param {Kind} kind @param {string} path @param {object} written @param {Entity} [topic] */
  constructor(kind, path, written, topic) {
    this.kind = kind;
    this.path = path;
    this.topic = topic;
    this.description = describe(kind, written);
    /** @type {Store} */
    this.deadLetters = new Store(this);
    /** @type {Store} */
    this.store = new Store(this, this.deadLetters);
  }

  /** @param {Namespace} namespace @param {Kind} kind @param {string} path @param {object} written */
  static create(namespace, kind, path, written) {
    const [, topicPath, name] = SUBSCRIPTION.exec(path) ?? [];
    const topic = topicPath ? namespace.entities.get(topicPath.toLowerCase()) : undefined;
    if ((kind === "Subscription") !== Boolean(topicPath)) throw new Refusal("argument", `'${path}' is no ${kind}.`);
    if (topicPath && topic?.kind !== "Topic") throw notFound(topicPath);
    checkName(kind, name ?? path);
    if (namespace.entities.has(path.toLowerCase())) throw new Refusal("exists", `The entity '${path}' already exists.`);
    const entity = new Entity(kind, path, written, topic);
    namespace.entities.set(path.toLowerCase(), entity);
    topic?.subscriptions.add(entity);
    return entity;
  }

  /** @param {object} written */
  update(written) {
    const description = describe(this.kind, written);
    for (const fixed of ["RequiresSession", "RequiresDuplicateDetection", "EnablePartitioning"]) {
      if (description[fixed] !== this.description[fixed]) throw new Refusal("argument", `${fixed} cannot be changed.`);
    }
    this.description = description;
    this.loseLocks();
  }

  /** @param {Namespace} namespace */
  delete(namespace) {
    for (const subscription of this.subscriptions) subscription.delete(namespace);
    for (const link of this.links) link.close(notFound(this.path));
    this.topic?.subscriptions.delete(this);
    namespace.entities.delete(this.path.toLowerCase());
  }

  /** @param {string} property */
  is(property) {
    return this.description[property] === "true";
  }

  /** @param {string} property */
  duration(property) {
    return milliseconds(this.description[property]);
  }

  /** @param {"Send" | "Receive"} operation */
  checkEnabled(operation) {
    if (!["Disabled", `${operation}Disabled`].includes(this.description.Status)) return;
    throw new Refusal("disabled", `Messaging entity '${this.path}' is currently disabled.`);
  }

  /** Takes all of the messages or none, and returns their sequence numbers. @param {Message[]} messages */
  send(messages) {
    this.checkEnabled("Send");
    if (this.bytes >= Number(this.description.MaxSizeInMegabytes) * 2 ** 20) {
      throw new Refusal("full", `The maximum entity size has been reached or exceeded for '${this.path}'.`);
    }
    for (const message of messages) {
      const key = message.annotation("x-opt-partition-key");
      if (message.sessionId === undefined && this.is("RequiresSession")) {
        throw new Refusal("notAllowed", "The SessionId was not set on a message, and the entity requires sessions.");
      }
      if ((key ?? message.sessionId) !== (message.sessionId ?? key)) {
        throw new Refusal("notAllowed", "The PartitionKey of a message must be its SessionId.");
      }
      if (String(message.id ?? "").length > 128 || (message.sessionId ?? "").length > 128) {
        throw new Refusal("outOfRange", "A MessageId or SessionId has at most 128 characters.");
      }
    }
    return messages.map((message) => this.#take(message));
  }

  /** @param {number} sequence */
  cancel(sequence) {
    const waiting = this.scheduled.get(sequence);
    if (!waiting) throw new Refusal("messageNotFound", `No message ${sequence} is scheduled.`);
    clearTimeout(waiting.timer);
    this.scheduled.delete(sequence);
  }

  loseLocks() {
    this.store.loseLocks();
    this.deadLetters.loseLocks();
  }

  /** @returns {number} */
  get bytes() {
    return [...this.subscriptions].reduce((sum, { bytes }) => sum + bytes, this.store.bytes + this.deadLetters.bytes);
  }

  /** `active` includes `locked`. */
  state() {
    const { kind, description, store, deadLetters, scheduled } = this;
    const held = { active: store.entries.size, locked: store.locks.size, deadLetters: deadLetters.entries.size };
    return { kind, description, ...held, scheduled: scheduled.size };
  }

  /** @param {Message} message */
  #take(message) {
    const sequence = ++this.#sequence;
    message.id ??= randomUUID().replaceAll("-", "");
    if (this.is("RequiresDuplicateDetection")) {
      const since = Date.now() - this.duration("DuplicateDetectionHistoryTimeWindow");
      if ((this.#seen.get(message.id) ?? 0) > since) return sequence;
      this.#seen.set(message.id, Date.now());
    }
    const delay = Number(message.annotation("x-opt-scheduled-enqueue-time") ?? 0) - Date.now();
    if (delay <= 0) this.#enqueue(message, sequence);
    else {
      // A scheduled message gets a new number when its time comes.
      const due = () => this.scheduled.delete(sequence) && this.#enqueue(message, ++this.#sequence);
      this.scheduled.set(sequence, { message, timer: setTimeout(due, Math.min(delay, LONGEST_TIMER_MS)) });
    }
    return sequence;
  }

  /** @param {Message} message @param {number} sequence */
  #enqueue(message, sequence) {
    const life = Math.min(message.timeToLive, this.duration("DefaultMessageTimeToLive"));
    for (const target of this.kind === "Topic" ? this.subscriptions : [this]) {
      const enqueued = Date.now();
      const expires = enqueued + Math.min(life, target.duration("DefaultMessageTimeToLive"));
      target.store.add({ message, sequence, enqueued, expires, deliveries: 0, changes: {} });
    }
  }
}

module.exports = { Entity, SUBSCRIPTION };
