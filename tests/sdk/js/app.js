// The test app on Dapr's JavaScript SDK. ../README.md says what it does. With `bulk` as a second argument it
// subscribes in bulk.
"use strict";

const assert = require("node:assert");
const { existsSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { CommunicationProtocolEnum, DaprPubSubStatusEnum, DaprServer } = require("@dapr/dapr");
const express = require("express");

const [PUBSUB, TOPIC, LOOPBACK] = ["pubsub", "jobs", "127.0.0.1"];
const [protocol, bulk] = process.argv.slice(2);
const isGrpc = protocol === "grpc";

// The SDK's own HTTP server listens on every interface, whatever `serverHost` says.
const http = express();
http.listen = (port) => express.application.listen.call(http, port, LOOPBACK);

const server = new DaprServer({
  serverHost: LOOPBACK,
  serverPort: process.env.APP_PORT,
  serverHttp: http,
  communicationProtocol: isGrpc ? CommunicationProtocolEnum.GRPC : CommunicationProtocolEnum.HTTP,
  clientOptions: {
    daprHost: LOOPBACK,
    daprPort: isGrpc ? process.env.DAPR_GRPC_PORT : process.env.DAPR_HTTP_PORT,
  },
});
const seen = new Set();

async function publish(name) {
  assert.ifError((await server.client.pubsub.publish(PUBSUB, TOPIC, { name })).error);
}

async function handle({ name }, headers) {
  console.log(`started ${name} attempt ${headers["pillion-attempt"] ?? "?"}`);
  const isFirst = !seen.has(name);
  seen.add(name);
  if (name === "retry" && isFirst) {
    return DaprPubSubStatusEnum.RETRY;
  }
  if (name === "slow") {
    while (!existsSync("go")) {
      await sleep(20);
    }
    await publish("after-slow");
  }
  if (name === "fan") {
    await publish("single");
    const result = await server.client.pubsub.publishBulk(PUBSUB, TOPIC, [{ name: "bulk-1" }, { name: "bulk-2" }]);
    assert.deepStrictEqual(result.failedMessages, []);
  }
  console.log(`finished ${name}`);
  return DaprPubSubStatusEnum.SUCCESS;
}

async function main() {
  if (bulk) {
    await server.pubsub.subscribeBulk(PUBSUB, TOPIC, handle, { maxMessagesCount: 10, maxAwaitDurationMs: 100 });
  } else {
    await server.pubsub.subscribe(PUBSUB, TOPIC, handle);
  }
  await server.start();
}

main();
