"use strict";
// Entity management: ATOM entries over HTTP.

const { unescape } = require("node:querystring");
const { demand, pathOf } = require("../access");
const { notFound } = require("../namespace");
const { Refusal, attempt } = require("../refusal");
const { defaults } = require("./description");
const { Entity, SUBSCRIPTION } = require("./entity");
const { AUDIENCE } = require("./operations");

/** @typedef {import("../front").HttpReply} HttpReply */
/** @typedef {import("../front").HttpRequest} HttpRequest */
/** @typedef {import("../namespace").Namespace} Namespace */
/** @typedef {import("./description").Kind} Kind */

const ATOM = "http://www.w3.org/2005/Atom";
const CONNECT = "http://schemas.microsoft.com/netservices/2010/10/servicebus/connect";
const COUNTS = "http://schemas.microsoft.com/netservices/2011/06/servicebus";
const ADMIN_CREDITS = 10;

/** @param {Namespace} namespace @param {HttpRequest} request @returns {HttpReply} */
function admin(namespace, request) {
  return attempt(
    () => answer(namespace, request),
    ({ status, message }) => {
      const detail = message.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
      return xml(status, `<Error>${elements({ Code: status, Detail: detail })}</Error>`);
    },
  );
}

/** @param {Namespace} namespace @param {HttpRequest} request */
function answer(namespace, { method, url, headers, body }) {
  const path = pathOf(unescape(url.pathname));
  const token = (headers.authorization ?? "").replace(/^Bearer /, "");
  namespace.charge(`admin ${method}`, ADMIN_CREDITS);
  demand([namespace.tokens.check(token, path)], path, ["Manage"], AUDIENCE);
  const entity = namespace.entities.get(path.toLowerCase());
  if (method === "PUT" && !headers["if-match"])
    return xml(201, entry(Entity.create(namespace, ...read(path, body)), url));
  if (method === "GET" && !entity && !SUBSCRIPTION.test(path)) {
    // Azure's answer for a queue or topic that does not exist.
    return xml(200, `<feed xmlns="${ATOM}"><title type="text">Publicly Listed Services</title></feed>`);
  }
  if (!entity) throw notFound(path);
  if (method === "PUT") entity.update(read(path, body)[2]);
  else if (method === "DELETE") entity.delete(namespace);
  else if (method !== "GET") throw new Refusal("notImplemented", `${method} is not supported.`);
  return xml(200, method === "DELETE" ? "" : entry(entity, url));
}

/** A property that is out of order is passed over, as .NET's reader does. @param {string} path @param {string} body @returns {[Kind, string, object]} */
function read(path, body) {
  const kind = /** @type {Kind | undefined} */ (/<(?:\w+:)?(Queue|Topic|Subscription)Description\b/.exec(body)?.[1]);
  if (!kind || !body.includes(CONNECT)) throw new Refusal("argument", "The body does not describe an entity.");
  let expected = Object.keys(defaults(kind));
  /** @type {Record<string, string>} */
  const written = {};
  for (const [, name, value] of body.matchAll(/<(?:\w+:)?(\w+)(?:\s[^>]*)?>([^<]+)<\//g)) {
    if (!expected.includes(name)) continue;
    written[name] = value.trim();
    expected = expected.slice(expected.indexOf(name) + 1);
  }
  return [kind, path, written];
}

/** @param {Entity} entity @param {URL} url */
function entry(entity, url) {
  const { kind, description, active, deadLetters, scheduled } = entity.state();
  const time = entity.created.toISOString();
  const counts = { Active: active, DeadLetter: deadLetters, Scheduled: scheduled, Transfer: 0, TransferDeadLetter: 0 };
  const details = Object.entries(counts).map(([name, count]) => elements({ [`d2p1:${name}MessageCount`]: count }));
  const runtime = {
    ...(kind !== "Subscription" && { SizeInBytes: entity.bytes }),
    ...(kind === "Topic"
      ? { SubscriptionCount: entity.subscriptions.size }
      : { MessageCount: active + deadLetters + scheduled }),
    CreatedAt: time,
    UpdatedAt: time,
    AccessedAt: time,
    EntityAvailabilityStatus: "Available",
  };
  const title = entity.topic ? entity.path.split("/").at(-1) : entity.path;
  return (
    `<entry xmlns="${ATOM}"><id>${url.origin}/${entity.path}</id><title type="text">${title}</title>` +
    `${elements({ published: time, updated: time })}<content type="application/xml">` +
    `<${kind}Description xmlns="${CONNECT}" xmlns:i="http://www.w3.org/2001/XMLSchema-instance">` +
    `${elements({ ...description, ...runtime })}<CountDetails xmlns:d2p1="${COUNTS}">${details.join("")}</CountDetails>` +
    `</${kind}Description></content></entry>`
  );
}

/** @param {object} values */
function elements(values) {
  return Object.entries(values).reduce((text, [name, value]) => `${text}<${name}>${value}</${name}>`, "");
}

/** @param {number} status @param {string} body @returns {HttpReply} */
function xml(status, body) {
  return { status, type: status < 400 ? "application/atom+xml;type=entry;charset=utf-8" : "application/xml", body };
}

module.exports = { admin };
