"use strict";

const { Refusal } = require("../refusal");

/** @typedef {"Queue" | "Topic" | "Subscription"} Kind */
/** @typedef {Record<string, string>} Description An entity's properties, as the admin API spells them. */

const FOR_EVER = "P10675199DT2H48M5.4775807S";

/** Each property in the order of the XML, with its default and the initials of the kinds that have it. */
const PROPERTIES = [
  ["LockDuration", "PT1M", "QS"],
  ["DefaultMessageTimeToLive", FOR_EVER, "T"],
  ["MaxSizeInMegabytes", "1024", "QT"],
  ["RequiresDuplicateDetection", "false", "QT"],
  ["RequiresSession", "false", "QS"],
  ["DefaultMessageTimeToLive", FOR_EVER, "QS"],
  ["DeadLetteringOnMessageExpiration", "false", "QS"],
  ["DeadLetteringOnFilterEvaluationExceptions", "true", "S"],
  ["DuplicateDetectionHistoryTimeWindow", "PT10M", "QT"],
  ["MaxDeliveryCount", "10", "QS"],
  ["EnableBatchedOperations", "true", "QTS"],
  ["Status", "Active", "QTS"],
  ["AutoDeleteOnIdle", FOR_EVER, "QTS"],
  ["EnablePartitioning", "false", "QT"],
];

/** @param {Kind} kind @returns {Description} */
function defaults(kind) {
  return Object.fromEntries(PROPERTIES.filter(([, , kinds]) => kinds.includes(kind[0])));
}

/** An ISO 8601 duration in milliseconds. @param {string} text */
function milliseconds(text) {
  const parts = /^P(?=.)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?$/.exec(text);
  if (!parts) throw new Refusal("argument", `'${text}' is not a duration.`);
  const [days, hours, minutes, seconds] = parts.slice(1).map((part) => Number(part ?? 0));
  return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000;
}

/** Fills in the defaults, and holds the rest to Azure's limits. @param {Kind} kind @param {object} written */
function describe(kind, written) {
  const description = defaults(kind);
  for (const [name, value] of Object.entries(written)) {
    if (!(name in description)) throw new Refusal("argument", `A ${kind} has no property ${name}.`);
    description[name] = String(value);
  }
  /** @type {[string, (text: string) => number, number, number][]} */
  const limits = [
    ["LockDuration", milliseconds, 1, 300_000],
    ["DefaultMessageTimeToLive", milliseconds, 1000, Infinity],
    ["AutoDeleteOnIdle", milliseconds, 300_000, Infinity],
    ["MaxDeliveryCount", Number, 1, 2 ** 31 - 1],
  ];
  for (const [name, read, least, most] of limits) {
    const value = name in description ? read(description[name]) : least;
    if (!(value >= least && value <= most)) throw new Refusal("outOfRange", `${name} cannot be ${description[name]}.`);
  }
  return description;
}

/** @param {Kind} kind @param {string} name */
function checkName(kind, name) {
  const [inner, longest] = kind === "Subscription" ? [/^[\w.-]+$/, 50] : [/^[\w./-]+$/, 260];
  if (inner.test(name) && /^[a-z\d](.*[a-z\d])?$/i.test(name) && name.length <= longest) return;
  throw new Refusal("argument", `'${name}' is not a valid name for a ${kind}.`);
}

module.exports = { checkName, defaults, describe, milliseconds };
