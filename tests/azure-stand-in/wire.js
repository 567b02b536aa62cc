"use strict";
// All that reaches into rhea, to make it write frames as Azure does. The version of rhea is pinned for this file.

const rhea = require("rhea");
const frames = require("rhea/lib/frames.js");

/** @typedef {import("./refusal").Refusal} Refusal */
/** @typedef {any} Rhea An object of rhea's, which has no types for these parts. */

const { types } = rhea;
const SEND_UNSETTLED = 0;
const SEND_SETTLED = 1;
const CREDIT_WINDOW = 1000;

/** Fields by descriptor. AMQP lets trailing ones be left out, but Azure writes them and its Python SDKs count on it. */
const FIELD_COUNTS = new Map(
  Object.entries({ 16: 10, 17: 8, 18: 14, 19: 11, 20: 11, 21: 6, 22: 3, 23: 1, 24: 1, 68: 2 }),
);

/** @param {number} code @param {Rhea[]} fields @param {number} count */
function composite(code, fields, count) {
  const padded = Array.from({ length: count }, (_, index) => fields[index] ?? types.Null());
  return types.described(types.wrap_ulong(code), types.List32(padded));
}

const writeFrame = frames.write_frame;
frames.write_frame = (/** @type {Rhea} */ frame) => {
  const code = frame.performative?.constructor.descriptor.numeric;
  const count = FIELD_COUNTS.get(String(code));
  return writeFrame(count ? { ...frame, performative: composite(code, frame.performative.value, count) } : frame);
};

// Messages stay bytes, as decoding forgets which AMQP type a value had.
/** @type {(bytes: Buffer) => Rhea} */
const decode = rhea.message.decode;
rhea.message.decode = (/** @type {Buffer} */ bytes) => bytes;

/** @param {import("node:stream").Duplex} socket @returns {Rhea} */
function accept(socket) {
  const container = rhea.create_container({ autoaccept: false, autosettle: false, credit_window: 0 });
  container.sasl_server_mechanisms.enable_anonymous();
  container.sasl_server_mechanisms.MSSBCBS = container.sasl_server_mechanisms.ANONYMOUS;
  const write = socket.write.bind(socket);
  socket.write = (/** @type {Buffer} */ frame) => {
    if (!socket.writableCorked) {
      socket.cork();
      setImmediate(() => socket.uncork());
    }
    return write(frame);
  };
  // One unsettled delivery keeps all later ones in the outgoing buffer, so that has no real bound.
  const session_buffer_size = { incoming: 5000, outgoing: 2 ** 30 };
  const limits = { max_frame_size: 65536, channel_max: 4999, idle_time_out: 120_000 };
  container.on("session_open", (/** @type {Rhea} */ { session }) => (session.local.begin.handle_max = 255));
  return container.create_connection({ ...limits, require_sasl: true, session_buffer_size }).accept(socket);
}

/** Settles at once. rhea's own way can give a delivery its neighbour's outcome. @param {Rhea} delivery @param {Rhea} state */
function settle(delivery, state) {
  const { link, id } = delivery;
  if (!delivery.remote_settled && link.is_open()) {
    link.session.output(frames.disposition({ role: link.is_receiver(), first: id, settled: true, state }));
  }
  delivery.settled = delivery.remote_settled = true;
  link.connection._register();
}

const accepted = () => rhea.message.accepted().described();
const rejected = (/** @type {Refusal | void} */ refusal) =>
  rhea.message.rejected({ error: refusal?.toAmqp() }).described();

/** A link that a client has asked for. It is answered by `open` or `close`, now or later. */
class Link {
  lastUsed = Date.now();
  closed = false;
  /** @type {(() => void)[]} */
  whenClosed = [];
  #answered = false;

  /** @param {Rhea} link */
  constructor(link) {
    this.link = link;
    link.state.open_requests = 0;
    /** @type {Record<string, Rhea>} */
    this.properties = link.properties ?? {};
    /** @type {Record<string, Rhea>} */
    this.filter = link.source?.filter ?? {};
  }

  /** @param {{filter?: object, properties?: object, maxBytes?: number}} answer */
  open({ filter, properties, maxBytes } = {}) {
    const { link } = this;
    const source = [...(link.source?.value ?? [])];
    if (filter) source[7] = types.wrap_symbolic_map(filter);
    Object.assign(link.local.attach, {
      source: composite(0x28, source, 11),
      target: composite(0x29, link.target?.value ?? [], 7),
      snd_settle_mode: link.snd_settle_mode,
      rcv_settle_mode: link.rcv_settle_mode,
      max_message_size: maxBytes,
      properties,
    });
    this.#answer();
  }

  /** @param {Refusal} [refusal] */
  close(refusal) {
    if (this.closed) return;
    this.closed = true;
    this.#answer();
    if (refusal) this.link.close(refusal.toAmqp());
    for (const action of this.whenClosed) action();
  }

  isIdle(/** @type {number} */ limit) {
    return Date.now() - this.lastUsed > limit;
  }

  #answer() {
    if (this.#answered) return;
    this.#answered = true;
    this.link.state.open_requests = 1;
    this.link.connection._register();
  }
}

/** A link on which the client sends. */
class Inlet extends Link {
  /** @param {(bytes: Buffer, format: number) => Refusal | void} take */
  onMessage(take) {
    this.link.flow(CREDIT_WINDOW);
    this.link.on("message", (/** @type {Rhea} */ { message, delivery }) => {
      this.lastUsed = Date.now();
      const refusal = this.closed ? undefined : take(message, delivery.format ?? 0);
      settle(delivery, refusal ? rejected(refusal) : accepted());
      if (this.link.credit < CREDIT_WINDOW / 2) this.link.flow(CREDIT_WINDOW / 2);
    });
  }
}

/**
 * @typedef {object} Transfer
 * @property {Buffer} bytes
 * @property {Buffer} [tag]
 * @property {(name: string, outcome: Rhea) => Refusal | void} [onOutcome]
 */

/** A link on which the client receives. It asks `next` for a message whenever it is woken and has credit. */
class Outlet extends Link {
  /** @type {() => Transfer | undefined} */
  next = () => undefined;
  #sent = 0;
  #awake = false;
  /** @type {{drain?: boolean, echo?: boolean}} */
  #asked = {};

  /** @param {Rhea} link */
  constructor(link) {
    super(link);
    this.presettled = link.snd_settle_mode === SEND_SETTLED;
    const onFlow = link.on_flow.bind(link);
    link.on_flow = (/** @type {Rhea} */ frame) => {
      onFlow(frame);
      this.#asked = { drain: frame.performative.drain, echo: frame.performative.echo || this.#asked.echo };
      this.lastUsed = Date.now();
      this.wake();
    };
    for (const name of ["accepted", "rejected", "released", "modified"]) {
      link.on(name, (/** @type {Rhea} */ { delivery }) => this.#onOutcome(delivery));
    }
  }

  get credit() {
    return this.link.delivery_count + this.link.credit - this.#sent;
  }

  /** @override */
  isIdle(/** @type {number} */ limit) {
    return this.credit <= 0 && super.isIdle(limit);
  }

  wake() {
    if (this.#awake) return;
    this.#awake = true;
    setImmediate(() => {
      this.#awake = false;
      if (!this.closed) this.#pump();
    });
  }

  #pump() {
    const { link } = this;
    for (let transfer; this.credit > 0 && (transfer = this.next()); this.#sent++) {
      const delivery = link.send(transfer.bytes, transfer.tag, 0);
      delivery.onOutcome = transfer.onOutcome;
      delivery.settled ||= !transfer.onOutcome && link.snd_settle_mode !== SEND_UNSETTLED;
      this.lastUsed = Date.now();
    }
    link.connection._process();
    const { drain, echo } = this.#asked;
    if (link.delivery_count !== this.#sent || !(drain || echo)) return;
    if (drain) [this.#sent, link.delivery_count, link.credit] = [this.#sent + this.credit, this.#sent + this.credit, 0];
    link._get_drain = () => drain;
    link.session._write_flow(link);
    this.#asked = {};
  }

  #onOutcome(/** @type {Rhea} */ delivery) {
    if (delivery.settled) return;
    this.lastUsed = Date.now();
    const outcome = delivery.remote_state;
    const name = outcome.constructor.composite_type;
    const refusal = delivery.onOutcome?.(name, outcome);
    // Success is told by the same outcome. A rejection that went through has no error.
    settle(delivery, refusal || name === "rejected" ? rejected(refusal) : outcome.described());
  }
}

/** @type {(message: object) => Buffer} */
const encode = rhea.message.encode;

module.exports = { Link, Inlet, Outlet, accept, composite, decode, encode, types };
