"use strict";

const { json } = require("./front");

const LIFETIME_SECONDS = 3600;

/**
 * Answers a request if it is one for Entra ID's token endpoint, which takes any client with the secret "secret".
 * @param {import("./namespace").Namespace} namespace @param {import("./front").HttpRequest} request
 */
function entra(namespace, { method, url, body }) {
  if (method !== "POST" || !url.pathname.endsWith("/oauth2/v2.0/token")) return undefined;
  const form = new URLSearchParams(body);
  if (form.get("client_secret") !== "secret") return json(401, { error: "invalid_client" });
  const access_token = namespace.tokens.issue(form.get("scope") ?? "", LIFETIME_SECONDS * 1000);
  return json(200, { token_type: "Bearer", expires_in: LIFETIME_SECONDS, access_token });
}

module.exports = { entra };
