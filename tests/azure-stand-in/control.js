"use strict";
// What a test may do that no client of Azure can.

const { Hub } = require("./eventhubs/hub");
const { json } = require("./front");
const { notFound } = require("./namespace");
const { Entity } = require("./servicebus/entity");

/** @param {import("./namespace").Namespace} namespace @param {import("./front").Front} front */
function control(namespace, front) {
  const states = (/** @type {Map<string, Entity | Hub>} */ all) =>
    Object.fromEntries([...all.values()].map((one) => [one.path, one.state()]));

  /** @type {Record<string, (input: any) => unknown>} */
  const commands = {
    state: () => ({ entities: states(namespace.entities), hubs: states(namespace.hubs), counts: namespace.counts }),
    configure(settings) {
      const unknown = Object.keys(settings).find((name) => !(name in namespace.settings));
      if (unknown) throw new Error(`there is no setting ${unknown}`);
      Object.assign(namespace.settings, settings);
    },
    create: ({ kind, path, description }) => void Entity.create(namespace, kind, path, description ?? {}),
    "create-hub": ({ name, partitions, groups }) => Hub.ensure(namespace, name, partitions).addGroups(groups ?? []),
    "expire-events"({ name, before }) {
      const hub = namespace.hubs.get(name.toLowerCase());
      if (!hub) throw notFound(name);
      for (const partition of hub.partitions) partition.expire(before);
    },
    token: ({ audience, lifetimeMs }) => namespace.tokens.issue(audience, lifetimeMs),
    "lose-locks": () => namespace.loseLocks(),
    "drop-connections": () => front.dropConnections(),
    "go-down": () => front.goDown(),
    "come-up": () => front.comeUp(),
  };

  return async (/** @type {import("./front").HttpRequest} */ { url, body }) => {
    const command = commands[url.pathname.slice(1)];
    if (!command) return json(404, `the commands are ${Object.keys(commands).join(", ")}`);
    try {
      return json(200, await command(JSON.parse(body || "{}")));
    } catch (error) {
      return json(400, String(error));
    }
  };
}

module.exports = { control };
