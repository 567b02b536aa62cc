"use strict";

const { Refusal } = require("./refusal");
const { composite, types } = require("./wire");

/** @typedef {import("./wire").Rhea} Rhea */

const [HEADER, ANNOTATIONS, PROPERTIES, APPLICATION_PROPERTIES, DATA] = [0x70, 0x72, 0x73, 0x74, 0x75];
const BATCH_FORMAT = 0x80013700;
const [TTL, DELIVERY_COUNT] = [2, 4];
const [MESSAGE_ID, GROUP_ID] = [0, 10];

/** A message as it was sent: every value keeps its AMQP type, and the body its bytes. */
class Message {
  /** @type {Rhea[]} */
  header = [];
  /** @type {Rhea[]} */
  properties = [];
  /** @type {Map<string, Rhea>} */
  annotations = new Map();
  /** @type {Map<string, Rhea>} */
  applicationProperties = new Map();
  /** @type {Buffer} */
  body = Buffer.alloc(0);

  /** @param {Buffer} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    for (const { code, value, start } of sections(bytes)) {
      if (code === HEADER) this.header = [...value];
      else if (code === ANNOTATIONS) this.annotations = pairs(value);
      else if (code === PROPERTIES) this.properties = [...value];
      else if (code === APPLICATION_PROPERTIES) this.applicationProperties = pairs(value);
      else if (code >= DATA) {
        this.body = bytes.subarray(start);
        break;
      }
    }
  }

  /** The messages of one transfer, and the message whose annotations speak for them all. @param {Buffer} bytes @param {number} format */
  static unpack(bytes, format) {
    const envelope = new Message(bytes);
    if (format === 0) return { envelope, messages: [envelope] };
    if (format !== BATCH_FORMAT) throw new Refusal("notImplemented", `Unknown message format ${format}.`);
    const parts = [...sections(envelope.body)].filter(({ code }) => code === DATA);
    return { envelope, messages: parts.map(({ value }) => new Message(value)) };
  }

  /** @returns {unknown} */
  get id() {
    return this.properties[MESSAGE_ID]?.value ?? undefined;
  }

  set id(id) {
    this.properties[MESSAGE_ID] = types.wrap(id);
  }

  /** @returns {string | undefined} */
  get sessionId() {
    return this.properties[GROUP_ID]?.value ?? undefined;
  }

  /** In milliseconds. @returns {number} */
  get timeToLive() {
    return this.header[TTL]?.value ?? Infinity;
  }

  /** @param {string} name */
  annotation(name) {
    return this.annotations.get(name)?.value ?? undefined;
  }

  /**
   * The message with what the broker adds to it.
   * @param {{annotations: object, deliveryCount?: number, applicationProperties?: object}} added
   * @returns {Buffer}
   */
  encode({ annotations, deliveryCount, applicationProperties = {} }) {
    const writer = new types.Writer(Buffer.allocUnsafe(this.bytes.length + 512));
    const header = [...this.header];
    if (deliveryCount !== undefined) header[DELIVERY_COUNT] = types.wrap_uint(deliveryCount);
    if (header.length) writer.write(composite(HEADER, header, 5));
    writer.write(mapSection(ANNOTATIONS, types.wrap_symbol, [...this.annotations, ...Object.entries(annotations)]));
    if (this.properties.length) writer.write(composite(PROPERTIES, this.properties, 13));
    const entries = [...this.applicationProperties, ...Object.entries(applicationProperties)];
    if (entries.length) writer.write(mapSection(APPLICATION_PROPERTIES, types.wrap_string, entries));
    writer.write_bytes(this.body);
    return writer.toBuffer();
  }
}

/** @param {Buffer} bytes @returns {Generator<{code: number, value: Rhea, start: number}>} */
function* sections(bytes) {
  const reader = new types.Reader(bytes);
  while (reader.remaining() > 0) {
    const start = reader.position;
    const { descriptor, value } = reader.read();
    if (!descriptor) throw new Refusal("argument", "The message has a part that is not a section.");
    yield { code: descriptor.value, value, start };
  }
}

/** @param {Rhea[] | null} items Keys and values in turn. */
function pairs(items) {
  const map = new Map();
  for (let index = 0; items && index < items.length; index += 2) map.set(items[index].value, items[index + 1]);
  return map;
}

/** @param {number} code @param {(key: string) => Rhea} wrapKey @param {[string, Rhea][]} entries The last of a key wins. */
function mapSection(code, wrapKey, entries) {
  const present = [...new Map(entries)].filter(([, value]) => value !== undefined);
  const items = present.flatMap(([key, value]) => [wrapKey(key), types.wrap(value)]);
  return types.described(types.wrap_ulong(code), types.Map32(items));
}

module.exports = { Message };
