"use strict";

const { createHmac, randomBytes } = require("node:crypto");
const { Refusal } = require("./refusal");

/** @typedef {"Send" | "Listen" | "Manage"} Right */
/** @typedef {{path: string, rights: Right[], expires: number, audience?: string}} Grant */

/** The key of every policy. It guards nothing but test data on loopback. */
const KEY = "c3RhbmQtaW4=";

/** @type {Map<string, Right[]>} */
const POLICIES = new Map([
  ["manage", ["Manage", "Send", "Listen"]],
  ["send-listen", ["Send", "Listen"]],
  ["send", ["Send"]],
  ["listen", ["Listen"]],
]);

/** An address or URI as a path within the namespace. @param {string} address */
function pathOf(address) {
  return address.replace(/^[a-z]+:\/\/[^/]*|\?.*/gi, "").replace(/^\/+|\/+$/g, "");
}

/** @param {string} scope @param {string} path */
function covers(scope, path) {
  return scope === "" || `${path}/`.toLowerCase().startsWith(`${scope}/`.toLowerCase());
}

/** Checks shared access signatures, and the bearer tokens that it has issued in Entra ID's place. */
class Tokens {
  /** @type {Map<string, Grant>} */
  #issued = new Map();

  /** @param {string} audience Such as `https://servicebus.azure.net`. @param {number} lifetimeMs */
  issue(audience, lifetimeMs) {
    const token = randomBytes(24).toString("hex");
    this.#issued.set(token, bearer(audience, Date.now() + lifetimeMs));
    return token;
  }

  /** What `token` allows on `path`. @param {string} token @param {string} path @returns {Grant} */
  check(token, path) {
    const grant = token.startsWith("SharedAccessSignature ")
      ? signed(token)
      : (this.#issued.get(token) ?? claimed(token));
    if (!grant) throw new Refusal("unauthorized", "MalformedToken: The token is not one that was issued.");
    if (grant.expires <= Date.now()) throw new Refusal("unauthorized", "ExpiredToken: The token is expired.");
    if (!covers(grant.path, path))
      throw new Refusal("unauthorized", `InvalidAudience: The token is not for '${path}'.`);
    return { ...grant, path };
  }
}

/** @param {string | undefined} audience @param {number} expires @returns {Grant} */
function bearer(audience, expires) {
  return {
    path: "",
    rights: ["Manage", "Send", "Listen"],
    expires,
    audience: audience?.replace(/\/*(\.default)?$/, ""),
  };
}

/** A JWT from a test's own token endpoint is taken at its word for `aud` and `exp`. @param {string} token */
function claimed(token) {
  try {
    const { aud, exp } = JSON.parse(Buffer.from(token.split(".")[1], "base64url").toString());
    return bearer(aud, (exp ?? 0) * 1000);
  } catch {
    return undefined;
  }
}

/** @param {string} token @returns {Grant} */
function signed(token) {
  // The signature covers the resource as it was encoded, so that is not decoded first.
  const field = (/** @type {string} */ name) => token.match(`[ &]${name}=([^&]*)`)?.[1] ?? "";
  const decoded = new URLSearchParams(token.slice(token.indexOf(" ") + 1));
  const rights = POLICIES.get(decoded.get("skn") ?? "");
  const signature = createHmac("sha256", KEY).update(`${field("sr")}\n${field("se")}`);
  if (!rights || signature.digest("base64") !== decoded.get("sig")) {
    throw new Refusal("unauthorized", "InvalidSignature: The token has an invalid signature.");
  }
  return { path: pathOf(decoded.get("sr") ?? ""), rights, expires: Number(field("se")) * 1000 };
}

/**
 * Refuses unless one of `grants` gives one of `rights` on `path` now.
 * @param {Iterable<Grant>} grants @param {string} path @param {Right[]} rights @param {string} audience
 */
function demand(grants, path, rights, audience) {
  for (const grant of grants) {
    const fits = grant.expires > Date.now() && covers(grant.path, path) && (grant.audience ?? audience) === audience;
    if (fits && rights.some((right) => grant.rights.includes(right))) return;
  }
  const claims = rights.join("' or '");
  throw new Refusal("unauthorized", `Unauthorized access. '${claims}' claim(s) are required for '${path}'.`);
}

module.exports = { KEY, Tokens, demand, pathOf };
