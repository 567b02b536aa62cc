// Numbers and names as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** What is not known is a dash, never zero. @param {number | null | undefined} value @returns {string} */
export const number = (value) => (value == null ? "–" : (value < 10 ? fine : whole).format(value));

/** @param {number} count @param {string} noun @returns {string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number | null | undefined} seconds @returns {string} */
export function age(seconds) {
  if (seconds == null) return "–";
  const [days, hours, minutes, rest] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  if (days > 0) return `${days}d ${hours}h`;
  if (hours > 0) return `${hours}h ${minutes}m`;
  return minutes > 0 ? `${minutes}m ${rest}s` : `${Math.max(rest, 0)}s`;
}

/** A subscription's name as one string, which is also its JSON. @param {Name} name @returns {string} */
export const keyOf = ({ appId, pubsub, topic }) => JSON.stringify({ appId, pubsub, topic });

/** @param {Name} name @returns {string} */
export const appOf = ({ appId }) => appId || "any app";

/** @param {Subscription} subscription @returns {number | undefined} */
export const deadOf = ({ parked, onDeadLetterTopic }) => (parked === undefined ? undefined : parked + (onDeadLetterTopic ?? 0));

/** The sum of what is known, or `null` if nothing is. @param {(number | null | undefined)[]} values @returns {number | null} */
export function sum(values) {
  const known = values.filter((value) => value != null);
  return known.length > 0 ? known.reduce((a, b) => a + b) : null;
}
