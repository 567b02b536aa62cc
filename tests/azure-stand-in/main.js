"use strict";

const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const { parseArgs } = require("node:util");
const { KEY } = require("./access");
const { control } = require("./control");
const { entra } = require("./entra");
const { resourceManager } = require("./eventhubs/resource-manager");
const { Front, httpServer } = require("./front");
const { Namespace } = require("./namespace");
const { admin } = require("./servicebus/admin");

async function main() {
  const { values } = parseArgs({
    options: {
      port: { type: "string", default: "5672" },
      "control-port": { type: "string", default: "5300" },
      cert: { type: "string" },
      key: { type: "string" },
    },
  });
  const namespace = new Namespace();
  const identity = values.cert && values.key ? { cert: readFileSync(values.cert), key: readFileSync(values.key) } : {};
  const web = httpServer(
    (request) => entra(namespace, request) ?? resourceManager(namespace, request) ?? admin(namespace, request),
  );
  const front = new Front(namespace, Number(values.port), identity, web);
  await front.comeUp();
  await once(httpServer(control(namespace, front)).listen(Number(values["control-port"]), "127.0.0.1"), "listening");
  const access = `SharedAccessKeyName=manage;SharedAccessKey=${KEY}`;
  console.log(`ready: Endpoint=sb://127.0.0.1:${front.port};${access};UseDevelopmentEmulator=true`);
}

main();
