"use strict";

const { demand } = require("../access");
const { Message } = require("../message");
const { checkSize, notFound } = require("../namespace");
const { Refusal, attempt } = require("../refusal");
const { Inlet, types } = require("../wire");

/** @typedef {import("../namespace").Namespace} Namespace */
/** @typedef {import("../wire").Outlet} Outlet */
/** @typedef {import("./hub").Hub} Hub */

const AUDIENCE = "https://eventhubs.azure.net";
const ADDRESS = /^([^/]+)(?:\/consumergroups\/([^/]+))?(?:\/partitions\/([^/]+))?$/i;
/** @type {[string, string, string]} */
const STATUS_KEYS = ["status-code", "status-description", "error-condition"];

/** @param {Namespace} namespace @param {string} path */
function owns(namespace, path) {
  return path === "$management" || namespace.hubs.has(path.split("/")[0].toLowerCase());
}

/** @param {import("../connection").Connection} connection @param {Inlet | Outlet} link @param {string} path */
function attach(connection, link, path) {
  const { namespace } = connection;
  if (path.endsWith("$management"))
    return connection.serve(link, path, STATUS_KEYS, (request) => read(namespace, request));
  connection.guard(link, path, [link instanceof Inlet ? "Send" : "Listen"], AUDIENCE);
  const [, name = "", group, id] = ADDRESS.exec(path) ?? [];
  const hub = namespace.hubs.get(name.toLowerCase());
  if (hub && link instanceof Inlet && !group) openSender(namespace, link, hub, id);
  else if (hub?.groups.has(group?.toLowerCase()) && !(link instanceof Inlet) && id) {
    openReceiver(namespace, link, hub.partition(id), group.toLowerCase());
  } else throw notFound(path);
}

/** @param {Namespace} namespace @param {Inlet} link @param {Hub} hub @param {string | undefined} id */
function openSender(namespace, link, hub, id) {
  const [maxBytes, fixed] = [namespace.settings.maxEventBytes, id === undefined ? undefined : hub.partition(id)];
  link.open({ maxBytes });
  /** A batch goes to one partition, by the key of its envelope. @returns {Refusal | void} */
  const take = (/** @type {Buffer} */ bytes, /** @type {number} */ format) => {
    checkSize(bytes, maxBytes);
    const { envelope, messages } = Message.unpack(bytes, format);
    namespace.charge("send", messages.length);
    const key = envelope.annotation("x-opt-partition-key");
    const partition = fixed ?? hub.choose(key);
    for (const message of messages) partition.append(message, key);
  };
  link.onMessage((bytes, format) =>
    attempt(
      () => take(bytes, format),
      (refusal) => refusal,
    ),
  );
}

/** @param {Namespace} namespace @param {Outlet} link @param {import("./hub").Partition} partition @param {string} group */
function openReceiver(namespace, link, partition, group) {
  const selector = link.filter["apache.org:selector-filter:string"];
  let position = selector ? partition.seek(types.unwrap(selector)) : 0;
  partition.admit(link, { group, epoch: link.properties["com.microsoft:epoch"] });
  link.open();
  link.next = () => {
    position = Math.max(position, partition.begin);
    if (position >= partition.events.length) return undefined;
    namespace.count("receive");
    return { bytes: partition.events[position++].bytes };
  };
}

/** @param {Namespace} namespace @param {import("../connection").Request} request @returns {import("../connection").Reply} */
function read(namespace, { properties: { operation, type, name = "", partition: id, security_token: token } }) {
  demand([namespace.tokens.check(String(token), name)], name, ["Send", "Listen"], AUDIENCE);
  namespace.count("read");
  const hub = namespace.hubs.get(name.toLowerCase());
  if (!hub) throw notFound(name);
  if (operation === "READ" && type === "com.microsoft:eventhub") {
    const partition_ids = types.wrap_array([...hub.partitions.keys()].map(String), types.Str32.typecode);
    const partition_count = types.wrap_int(hub.partitions.length);
    return { body: { name, type, created_at: hub.created, partition_count, partition_ids } };
  }
  if (operation !== "READ" || type !== "com.microsoft:partition") {
    throw new Refusal("notImplemented", `Unknown operation ${operation} on ${type}.`);
  }
  const { events, begin } = hub.partition(id);
  const last = events.at(-1) ?? { sequence: -1, offset: -1, enqueued: 0 };
  const extent = {
    // An empty partition begins at its last event.
    begin_sequence_number: types.wrap_long(Math.min(begin, last.sequence)),
    last_enqueued_sequence_number: types.wrap_long(last.sequence),
    last_enqueued_offset: String(last.offset),
    last_enqueued_time_utc: new Date(last.enqueued),
    is_partition_empty: begin === events.length,
  };
  return { body: { name, type, partition: id, ...extent } };
}

module.exports = { STATUS_KEYS, attach, owns };
