"use strict";

const { demand, pathOf } = require("./access");
const eventHubs = require("./eventhubs/links");
const { Refusal, attempt } = require("./refusal");
const serviceBus = require("./servicebus/links");
const { Inlet, Outlet, accept, decode, encode, types } = require("./wire");

/** @typedef {import("./wire").Rhea} Rhea */
/** @typedef {import("./wire").Link} Link */
/** @typedef {import("./access").Right} Right */
/** @typedef {{properties: Record<string, Rhea>, body: Rhea}} Request */
/** @typedef {{status?: number, body?: object}} Reply */

const FIRST_LINK_MS = 60_000;
const WATCH_MS = 100;

/** One client's AMQP connection: its tokens, its links, and the requests that it makes over them. */
class Connection {
  /** @type {Map<string, import("./access").Grant>} */
  #grants = new Map();
  /** @type {Map<Link, (() => void) | undefined>} Each open link, with the check that it must go on passing. */
  #links = new Map();
  /** @type {Map<Outlet, {node: string, waiting: Buffer[]}>} */
  #replyLinks = new Map();
  #closeAt = Date.now() + FIRST_LINK_MS;

  /** @param {import("./namespace").Namespace} namespace @param {import("node:stream").Duplex} socket */
  constructor(namespace, socket) {
    this.namespace = namespace;
    namespace.count("connection");
    const amqp = (this.amqp = accept(socket));
    const end = (/** @type {(link: Rhea) => boolean} */ ended) => {
      for (const link of this.#links.keys()) if (ended(link.link)) link.close();
    };
    amqp.on("receiver_open", (/** @type {Rhea} */ { receiver }) => this.#attach(new Inlet(receiver), receiver.target));
    amqp.on("sender_open", (/** @type {Rhea} */ { sender }) => this.#attach(new Outlet(sender), sender.source));
    amqp.on("receiver_close", (/** @type {Rhea} */ { receiver }) => end((link) => link === receiver));
    amqp.on("sender_close", (/** @type {Rhea} */ { sender }) => end((link) => link === sender));
    amqp.on("session_close", (/** @type {Rhea} */ { session }) => end((link) => link.session === session));
    amqp.on("connection_close", () => end(() => true));
    amqp.on("disconnected", () => socket.destroy());
    for (const fault of ["error", "protocol_error"]) amqp.on(fault, console.error);
    const watch = setInterval(() => this.#watch(), WATCH_MS);
    socket.on("close", () => {
      clearInterval(watch);
      end(() => true);
    });
  }

  /** @param {string} path @param {Right[]} rights @param {string} audience */
  demand(path, rights, audience) {
    demand(this.#grants.values(), path, rights, audience);
  }

  /** Like `demand`, and the link is detached when that no longer holds. @param {Link} link @param {Parameters<Connection["demand"]>} need */
  guard(link, ...need) {
    this.demand(...need);
    this.#links.set(link, () => this.demand(...need));
  }

  /** A request that names a link keeps it from being idle. @param {string} name */
  touch(name) {
    for (const link of this.#links.keys()) if (link.link.name === name) link.lastUsed = Date.now();
  }

  /**
   * Makes `link` one half of a request and reply pair.
   * @param {Inlet | Outlet} link @param {string} node
   * @param {[string, string, string]} keys How this node spells status, description and condition.
   * @param {(request: Request) => Reply} answer
   */
  serve(link, node, keys, answer) {
    link.open();
    if (link instanceof Outlet) {
      /** @type {Buffer[]} */
      const waiting = [];
      this.#replyLinks.set(link, { node, waiting });
      link.whenClosed.push(() => this.#replyLinks.delete(link));
      link.next = () => (waiting.length ? { bytes: /** @type {Buffer} */ (waiting.shift()) } : undefined);
      return;
    }
    link.onMessage((bytes) => {
      const { message_id, reply_to, application_properties: properties = {}, body } = decode(bytes);
      const pair = [...this.#replyLinks].find(([{ link: back }, replies]) => {
        return (
          replies.node === node && (reply_to ? back.target?.address === reply_to : back.session === link.link.session)
        );
      });
      if (!pair) return new Refusal("notFound", `No link from '${node}' has the reply address '${reply_to}'.`);
      const reply = attempt(
        () => /** @type {Reply & {refusal?: Refusal}} */ (answer({ properties, body })),
        (refusal) => ({ status: refusal.status, refusal }),
      );
      const application_properties = {
        [keys[0]]: types.wrap_int(reply.status ?? 200),
        [keys[1]]: reply.refusal?.message ?? "OK",
        ...(reply.refusal && { [keys[2]]: types.wrap_symbol(reply.refusal.condition) }),
      };
      pair[1].waiting.push(encode({ correlation_id: message_id, application_properties, body: reply.body }));
      return pair[0].wake();
    });
  }

  /** @param {Inlet | Outlet} link @param {Rhea} terminus */
  #attach(link, terminus) {
    this.#links.set(link, undefined);
    link.whenClosed.push(() => {
      this.#links.delete(link);
      this.#closeAt = Date.now() + this.namespace.settings.idleConnectionMs;
    });
    const path = pathOf(terminus?.address ?? "");
    attempt(
      () => {
        if (path === "$cbs") this.serve(link, path, eventHubs.STATUS_KEYS, (request) => this.#putToken(request));
        else if (eventHubs.owns(this.namespace, path)) eventHubs.attach(this, link, path);
        else serviceBus.attach(this, link, path);
      },
      (refusal) => link.close(refusal),
    );
  }

  /** @param {Request} request @returns {Reply} */
  #putToken({ properties: { operation, type, name }, body }) {
    this.namespace.count("put-token");
    if (operation !== "put-token" || !["jwt", "servicebus.windows.net:sastoken"].includes(type) || !name) {
      throw new Refusal("argument", "$cbs takes put-token, with a known type and a name.");
    }
    const path = pathOf(name);
    this.#grants.set(path.toLowerCase(), this.namespace.tokens.check(String(body), path));
    return { status: 202 };
  }

  #watch() {
    const { idleLinkMs } = this.namespace.settings;
    let inUse = false;
    for (const [link, check] of this.#links) {
      if (!check) continue;
      inUse = true;
      attempt(check, (refusal) => link.close(refusal));
      if (link.closed || !link.isIdle(idleLinkMs)) continue;
      this.namespace.count("idle-detach");
      link.close(new Refusal("forced", `The link was idle for more than ${idleLinkMs} ms.`));
    }
    if (inUse || Date.now() < this.#closeAt) return;
    this.amqp.close({ condition: "amqp:connection:forced", description: "The connection was inactive.", info: null });
  }
}

module.exports = { Connection };
