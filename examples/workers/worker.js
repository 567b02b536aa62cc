// A worker on Dapr's JavaScript SDK. Needs `@dapr/dapr`.
"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const { CommunicationProtocolEnum, DaprPubSubStatusEnum, DaprServer } = require("@dapr/dapr");

/** @typedef {{ jobId: string, seconds: number }} Job */

/**
 * Your slow, costly work.
 * @param {Job} job
 */
async function runJob(job) {
  console.log(`started ${job.jobId}`);
  await sleep(1000 * Number(job.seconds.toFixed(3)));
}

/** @param {Job} job */
async function callback(job) {
  try {
    await runJob(job);
    return DaprPubSubStatusEnum.SUCCESS;
  } catch (error) {
    // The SDK answers SUCCESS for a handler that throws, and the job would be gone.
    console.error(error);
    return DaprPubSubStatusEnum.RETRY;
  }
}

async function main() {
  // Over gRPC, as the SDK's HTTP server listens on every interface.
  const server = new DaprServer({
    serverHost: "127.0.0.1",
    serverPort: process.env.APP_PORT,
    communicationProtocol: CommunicationProtocolEnum.GRPC,
  });
  const metadata = { idempotencyKey: "event.data.jobId", maxConcurrency: "4" };
  await server.pubsub.subscribeWithOptions("pubsub", "jobs", { callback, metadata });
  await server.start();
}

main();
