"use strict";
// The requests that an entity's `$management` node answers.

const { Message } = require("../message");
const { checkSize } = require("../namespace");
const { Refusal } = require("../refusal");
const { types } = require("../wire");
const { present } = require("./store");

/** @typedef {import("../connection").Reply} Reply */
/** @typedef {import("../wire").Rhea} Rhea */
/** @typedef {import("./store").Store} Store */

const AUDIENCE = "https://servicebus.azure.net";
const MOST_PEEKED = 250;

/** @type {Record<string, import("./store").Ending | undefined>} "defered" is Azure's spelling. */
const ENDINGS = { completed: "complete", abandoned: "abandon", suspended: "dead-letter", defered: "defer" };

/** @type {Record<string, (store: Store, body: Rhea, maxBytes: number) => Reply>} */
const OPERATIONS = {
  "renew-lock"(store, body) {
    if (store.hasSessions) throw new Refusal("notAllowed", "In a session, only the session's lock can be renewed.");
    const expirations = locks(store, body).map((lock) => store.renew(lock));
    return { body: { expirations: types.wrap_array(expirations, types.Timestamp.typecode) } };
  },

  "update-disposition"(store, body) {
    const ending = ENDINGS[field(body, "disposition-status")];
    if (!ending) throw new Refusal("argument", "Unknown disposition-status.");
    const why = {
      DeadLetterReason: body["deadletter-reason"],
      DeadLetterErrorDescription: body["deadletter-description"],
    };
    const changes = { ...(ending === "dead-letter" && why), ...body["properties-to-modify"] };
    for (const lock of locks(store, body)) store.end(lock, ending, changes);
    return {};
  },

  "peek-message"(store, body) {
    const count = Math.min(field(body, "message-count"), MOST_PEEKED);
    const entries = store.peek(field(body, "from-sequence-number"), count, body["session-id"] ?? undefined);
    if (!entries.length) return { status: 204 };
    return { body: { messages: entries.map((entry) => ({ message: present(entry) })) } };
  },

  "schedule-message"({ entity }, body, maxBytes) {
    if (entity.topic) throw new Refusal("notAllowed", "Messages cannot be sent to a subscription.");
    /** @type {Buffer[]} */
    const encoded = field(body, "messages").map((/** @type {Rhea} */ item) => field(item, "message"));
    for (const bytes of encoded) checkSize(bytes, maxBytes);
    const numbers = entity.send(encoded.map((bytes) => new Message(bytes)));
    return { body: { "sequence-numbers": types.wrap_array(numbers, types.Long.typecode) } };
  },

  "cancel-scheduled-message"({ entity }, body) {
    for (const sequence of field(body, "sequence-numbers")) entity.cancel(sequence);
    return {};
  },

  "receive-by-sequence-number"(store, body) {
    const locked = new Set([...store.locks.values()].map((lock) => lock.entry));
    /** @type {import("./store").Entry[]} */
    const entries = field(body, "sequence-numbers").map((/** @type {number} */ sequence) => {
      const entry = store.entries.get(sequence);
      if (entry?.deferred && !locked.has(entry)) return entry;
      throw new Refusal("messageNotFound", `Message ${sequence} is not deferred, or is locked.`);
    });
    const messages = entries.map((entry) => {
      const lock = store.lock(entry);
      if (!body["receiver-settle-mode"]) store.end(lock, "complete");
      return { message: present(entry, lock), "lock-token": types.wrap_uuid(lock.token) };
    });
    return { body: { messages } };
  },

  "renew-session-lock": ({ sessions }, body) => ({
    body: { expiration: new Date(sessions.renew(field(body, "session-id"))) },
  }),

  "get-message-sessions"(store, body) {
    if (Number(field(body, "last-updated-time")) < Date.UTC(9999, 11, 31))
      throw new Refusal("notImplemented", "Sessions are listed only by whether they have messages.");
    const all = new Set([...store.entries.values()].flatMap((entry) => entry.message.sessionId ?? []));
    const skip = field(body, "skip");
    const ids = [...all].slice(skip, skip + field(body, "top"));
    if (!ids.length) return { status: 204 };
    return { body: { skip: skip + ids.length, "sessions-ids": types.wrap_array(ids, types.Str32.typecode) } };
  },

  "get-session-state": ({ sessions }, body) => ({
    body: { "session-state": sessions.states.get(sessions.held(field(body, "session-id")).id) ?? null },
  }),

  "set-session-state"({ sessions }, body) {
    sessions.states.set(sessions.held(field(body, "session-id")).id, body["session-state"]);
    return {};
  },
};

/**
 * @param {import("../connection").Connection} connection @param {Store} store @param {string} path
 * @param {import("../connection").Request} request
 */
function operate(connection, store, path, { properties, body }) {
  const name = /^com\.microsoft:(.*)/.exec(properties.operation)?.[1] ?? "";
  if (!Object.hasOwn(OPERATIONS, name))
    throw new Refusal("notImplemented", `Unknown operation ${properties.operation}.`);
  connection.demand(path, [name.includes("schedule") ? "Send" : "Listen"], AUDIENCE);
  connection.touch(properties["associated-link-name"]);
  connection.namespace.charge(name);
  return OPERATIONS[name](store, body, connection.namespace.settings.maxMessageBytes);
}

/** One lost lock fails the whole request. @param {Store} store @param {Rhea} body @returns {import("./store").Lock[]} */
function locks(store, body) {
  return field(body, "lock-tokens").map((/** @type {Buffer} */ token) => store.held(token));
}

/** @param {Rhea} body @param {string} name */
function field(body, name) {
  if ((body?.[name] ?? null) === null) throw new Refusal("argument", `The request has no ${name}.`);
  return body[name];
}

module.exports = { AUDIENCE, operate };
