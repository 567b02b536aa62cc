"use strict";

const { Message } = require("../message");
const { checkSize, notFound } = require("../namespace");
const { Refusal, attempt } = require("../refusal");
const { Inlet, types } = require("../wire");
const { AUDIENCE, operate } = require("./operations");
const { present } = require("./store");

/** @typedef {import("../connection").Connection} Connection */
/** @typedef {import("../namespace").Namespace} Namespace */
/** @typedef {import("../wire").Outlet} Outlet */
/** @typedef {import("./store").Store} Store */

const ADDRESS = /^(.*?)(\/\$deadletterqueue)?(\/\$management)?$/i;
const SESSION_FILTER = "com.microsoft:session-filter";
const TICKS_AT_1970 = 621_355_968_000_000_000n;
const THROTTLED_RETRY_MS = 200;

/** @param {Connection} connection @param {Inlet | Outlet} link @param {string} path */
function attach(connection, link, path) {
  const { namespace } = connection;
  const [, name = "", dead, management] = ADDRESS.exec(path) ?? [];
  connection.guard(link, path, management ? ["Send", "Listen"] : [link instanceof Inlet ? "Send" : "Listen"], AUDIENCE);
  const entity = namespace.entities.get(name.toLowerCase());
  if (!entity) throw notFound(name);
  entity.links.add(link);
  link.whenClosed.push(() => entity.links.delete(link));
  const store = dead ? entity.deadLetters : entity.store;
  if (management) {
    const answer = (/** @type {import("../connection").Request} */ request) =>
      operate(connection, store, path, request);
    connection.serve(link, path, ["statusCode", "statusDescription", "errorCondition"], answer);
  } else if (link instanceof Inlet) {
    if (dead || entity.topic) throw new Refusal("notAllowed", `Messages cannot be sent to '${path}'.`);
    openSender(namespace, link, entity);
  } else {
    if (entity.kind === "Topic")
      throw new Refusal("notAllowed", `Messages cannot be received from the topic '${path}'.`);
    entity.checkEnabled("Receive");
    openReceiver(namespace, link, store);
  }
}

/** @param {Namespace} namespace @param {Inlet} link @param {import("./entity").Entity} entity */
function openSender(namespace, link, entity) {
  const maxBytes = namespace.settings.maxMessageBytes;
  const batchBytes = Math.min(maxBytes, 2 ** 20);
  link.open({ maxBytes, properties: { "com.microsoft:max-message-batch-size": types.wrap_ulong(batchBytes) } });
  const take = (/** @type {Buffer} */ bytes, /** @type {number} */ format) => {
    checkSize(bytes, format === 0 ? maxBytes : batchBytes);
    const { messages } = Message.unpack(bytes, format);
    namespace.charge("send", messages.length);
    entity.send(messages);
  };
  link.onMessage((bytes, format) => attempt(() => take(bytes, format), refused));
}

/** @param {Namespace} namespace @param {Outlet} link @param {Store} store */
function openReceiver(namespace, link, store) {
  if (store.hasSessions !== SESSION_FILTER in link.filter) {
    const needs = store.hasSessions ? "requires sessions" : "does not have sessions";
    throw new Refusal("notAllowed", `This kind of receiver is not possible for an entity that ${needs}.`);
  }
  if (!store.hasSessions) {
    link.open();
    return deliver(namespace, link, store);
  }
  const accept = (/** @type {string} */ id) => {
    // The answer has the form of the question: Go's SDK describes its filter, and Python's does not.
    const named = Object.assign(types.wrap_string(id), { descriptor: link.filter[SESSION_FILTER]?.descriptor });
    const ticks = Buffer.alloc(8);
    ticks.writeBigInt64BE(BigInt(store.sessions.hold(id, link)) * 10_000n + TICKS_AT_1970);
    link.open({
      filter: { [SESSION_FILTER]: named },
      properties: { "com.microsoft:locked-until-utc": types.Long(ticks) },
    });
    deliver(namespace, link, store, id);
  };
  const wanted = types.unwrap(link.filter[SESSION_FILTER]);
  if (typeof wanted === "string") accept(wanted);
  else store.sessions.awaitFree(link, link.properties["com.microsoft:timeout"] ?? 60_000, accept);
}

/** @param {Namespace} namespace @param {Outlet} link @param {Store} store @param {string} [sessionId] */
function deliver(namespace, link, store, sessionId) {
  store.receivers.add(link);
  link.whenClosed.push(() => store.receivers.delete(link));
  /** @returns {import("../wire").Transfer | undefined} */
  const next = () => {
    const entry = store.first(sessionId);
    if (!entry) return undefined;
    namespace.charge("receive");
    // To the back, so that receivers take turns.
    store.receivers.delete(link);
    store.receivers.add(link);
    const lock = store.lock(entry);
    if (link.presettled) {
      store.end(lock, "complete");
      return { bytes: present(entry) };
    }
    const settle = (/** @type {string} */ name, /** @type {import("../wire").Rhea} */ outcome) => {
      namespace.count(name);
      store.end(store.held(lock.token), ...ending(name, outcome));
    };
    const onOutcome = (/** @type {Parameters<typeof settle>} */ ...told) => attempt(() => settle(...told), refused);
    return { bytes: present(entry, lock), tag: guidOrder(lock.token), onOutcome };
  };
  link.next = () => attempt(next, () => void setTimeout(() => link.wake(), THROTTLED_RETRY_MS));
  link.wake();
}

/** @param {string} name @param {import("../wire").Rhea} outcome @returns {[import("./store").Ending, object?]} */
function ending(name, outcome) {
  if (name === "accepted") return ["complete"];
  if (name === "released") return ["release"];
  if (name === "modified") return [outcome.undeliverable_here ? "defer" : "abandon", outcome.message_annotations];
  return outcome.error?.condition === "com.microsoft:dead-letter" ? ["dead-letter", outcome.error.info] : ["abandon"];
}

/** A UUID's bytes as .NET orders them. @param {Buffer} uuid */
function guidOrder(uuid) {
  return Buffer.from([3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map((index) => uuid[index]));
}

/** @param {Refusal} refusal @returns {Refusal | void} */
function refused(refusal) {
  return refusal;
}

module.exports = { attach };
