"use strict";

const { createHash } = require("node:crypto");
const { Refusal } = require("../refusal");
const { types } = require("../wire");

/** @typedef {import("../message").Message} Message */
/** @typedef {{sequence: number, offset: number, enqueued: number, bytes: Buffer}} Event */
/** @typedef {{group: string, epoch: number | undefined}} Seat */

const MOST_PLAIN_RECEIVERS = 5;
const SELECTOR = /^amqp\.annotation\.x-opt-(offset|sequence-number|enqueued-time)\s*(>=?)\s*'(-?\d+|@latest)'$/;

class Partition {
  /** @type {Event[]} By sequence number, those past retention included. */
  events = [];
  /** The first that is retained. */
  begin = 0;
  /** @type {Map<import("../wire").Outlet, Seat>} */
  receivers = new Map();
  #nextOffset = 0;

  /** @param {Message} message @param {string | undefined} key */
  append(message, key) {
    const [sequence, offset, enqueued] = [this.events.length, this.#nextOffset, Date.now()];
    const annotations = {
      "x-opt-partition-key": key,
      "x-opt-sequence-number": types.wrap_long(sequence),
      "x-opt-offset": String(offset),
      "x-opt-enqueued-time": new Date(enqueued),
    };
    const bytes = message.encode({ annotations });
    this.events.push({ sequence, offset, enqueued, bytes });
    this.#nextOffset += bytes.length;
    for (const receiver of this.receivers.keys()) receiver.wake();
  }

  /** Ends the retention of the events before a sequence number. @param {number} before */
  expire(before) {
    this.begin = Math.max(this.begin, Math.min(before, this.events.length));
  }

  /** The sequence number at which a receiver with this filter starts. @param {string} selector */
  seek(selector) {
    const [, name, comparison, text] = SELECTOR.exec(selector) ?? [];
    if (!name) throw new Refusal("argument", `The filter "${selector}" is not valid.`);
    if (text === "@latest") return this.events.length;
    const field = name === "offset" ? name : name === "sequence-number" ? "sequence" : "enqueued";
    const last = this.events.at(-1)?.[field] ?? -1;
    if (field !== "enqueued" && Number(text) > last) {
      throw new Refusal(
        "outOfRange",
        `The supplied ${name} '${text}' is invalid. The last in the system is '${last}'.`,
      );
    }
    const least = Number(text) + (comparison === ">" ? 1 : 0);
    return this.events.find((event) => event[field] >= least)?.sequence ?? this.events.length;
  }

  /** A receiver with an epoch evicts the others of its group, unless one has a higher epoch. @param {import("../wire").Outlet} link @param {Seat} seat */
  admit(link, seat) {
    const rivals = [...this.receivers].filter(([, { group }]) => group === seat.group);
    const higher = rivals.find(([, { epoch }]) => epoch !== undefined && epoch > (seat.epoch ?? -Infinity));
    if (higher) throw new Refusal("stolen", `A receiver with the higher epoch '${higher[1].epoch}' already exists.`);
    if (seat.epoch !== undefined) {
      const eviction = new Refusal("stolen", `A new receiver with epoch '${seat.epoch}' was created.`);
      for (const [rival] of rivals) rival.close(eviction);
    } else if (rivals.length >= MOST_PLAIN_RECEIVERS) {
      throw new Refusal("full", `A partition has at most ${MOST_PLAIN_RECEIVERS} receivers in a consumer group.`);
    }
    this.receivers.set(link, seat);
    link.whenClosed.push(() => this.receivers.delete(link));
  }
}

class Hub {
  created = new Date();
  /** In lower case. */
  groups = new Set(["$default"]);
  retentionDays = 1;
  #turn = 0;

  /** @param {string} path @param {number} partitions */
  constructor(path, partitions) {
    this.path = path;
    this.partitions = Array.from({ length: partitions }, () => new Partition());
  }

  /** @param {import("../namespace").Namespace} namespace @param {string} name @param {number} partitions */
  static ensure(namespace, name, partitions) {
    checkName(name, 256);
    const hub = namespace.hubs.get(name.toLowerCase()) ?? new Hub(name, partitions);
    namespace.hubs.set(name.toLowerCase(), hub);
    return hub;
  }

  /** @param {string[]} names */
  addGroups(names) {
    for (const name of names) this.groups.add(checkName(name, 50).toLowerCase());
  }

  /** @param {string} id */
  partition(id) {
    const partition = /^\d+$/.test(id) ? this.partitions[Number(id)] : undefined;
    if (!partition) throw new Refusal("outOfRange", `The partition '${id}' is invalid for '${this.path}'.`);
    return partition;
  }

  /** One key always gives one partition, though not by Azure's hash. @param {string | undefined} key */
  choose(key) {
    const number = key === undefined ? this.#turn++ : createHash("sha256").update(key).digest().readUInt32BE();
    return this.partitions[number % this.partitions.length];
  }

  state() {
    const partitions = this.partitions.map(({ events, receivers }) => ({
      events: events.length,
      receivers: [...receivers.values()],
    }));
    return { groups: [...this.groups], retentionDays: this.retentionDays, partitions };
  }
}

/** @param {string} name @param {number} longest */
function checkName(name, longest) {
  if (/^[a-z\d]([\w.-]*[a-z\d])?$/i.test(name) && name.length <= longest) return name;
  throw new Refusal("argument", `'${name}' is not a valid name.`);
}

module.exports = { Hub, Partition };
