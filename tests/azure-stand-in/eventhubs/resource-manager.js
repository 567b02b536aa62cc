"use strict";
// The part of Azure Resource Manager that reads and creates event hubs and consumer groups.

const { unescape } = require("node:querystring");
const { demand } = require("../access");
const { json } = require("../front");
const { notFound } = require("../namespace");
const { attempt } = require("../refusal");
const { Hub } = require("./hub");

const RESOURCE =
  /^\/subscriptions\/[^/]+\/resourceGroups\/[^/]+\/providers\/Microsoft\.EventHub\/namespaces\/[^/]+\/eventhubs\/([^/]+)(?:\/consumergroups\/([^/]+))?$/i;

/** Answers a request if it is one of these. @param {import("../namespace").Namespace} namespace @param {import("../front").HttpRequest} request */
function resourceManager(namespace, { method, url, headers, body }) {
  const [, name, group] = RESOURCE.exec(unescape(url.pathname)) ?? [];
  if (!name) return undefined;
  const answer = () => {
    namespace.count(`resource-manager ${method}`);
    const grant = namespace.tokens.check((headers.authorization ?? "").replace(/^Bearer /, ""), "");
    demand([grant], "", ["Manage"], "https://management.azure.com");
    if (method === "PUT" && !group) {
      const { partitionCount = 4, messageRetentionInDays = 7 } = JSON.parse(body).properties ?? {};
      Hub.ensure(namespace, name, partitionCount).retentionDays = messageRetentionInDays;
    }
    const hub = namespace.hubs.get(name.toLowerCase());
    if (method === "PUT" && group) hub?.addGroups([group]);
    if (!hub || (group && !hub.groups.has(group.toLowerCase()))) throw notFound(group ?? name);
    if (method === "DELETE" && group) hub.groups.delete(group.toLowerCase());
    const properties = group ? {} : { partitionCount: hub.partitions.length, status: "Active" };
    return json(200, { id: url.pathname, name: group ?? name, properties });
  };
  return attempt(answer, ({ status, condition, message }) => json(status, { error: { code: condition, message } }));
}

module.exports = { resourceManager };
