"use strict";

const http = require("node:http");
const net = require("node:net");
const { once } = require("node:events");
const tls = require("node:tls");
const { Connection } = require("./connection");

const TLS_HANDSHAKE = 0x16;
const AMQP = "A".charCodeAt(0);

/** @typedef {{method: string, url: URL, headers: http.IncomingHttpHeaders, body: string}} HttpRequest */
/** @typedef {{status: number, type: string, body: string}} HttpReply */

/** @param {(request: HttpRequest) => HttpReply | Promise<HttpReply>} answer */
function httpServer(answer) {
  return http.createServer((request, response) => {
    /** @type {Buffer[]} */
    const chunks = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", async () => {
      const { method = "", headers } = request;
      const url = new URL(`https://${headers.host ?? "localhost"}${request.url}`);
      const { status, type, body } = await answer({ method, url, headers, body: Buffer.concat(chunks).toString() });
      response.writeHead(status, { "content-type": type, "content-length": Buffer.byteLength(body) }).end(body);
    });
  });
}

/** @param {number} status @param {unknown} value @returns {HttpReply} */
function json(status, value) {
  return { status, type: "application/json", body: JSON.stringify(value ?? null) };
}

/** The one port, on which the first byte tells AMQP from HTTP, and either from TLS around it. */
class Front {
  /** @type {Set<net.Socket>} */
  #sockets = new Set();
  #server = net.createServer({ noDelay: true }, (socket) => {
    this.#sockets.add(socket.on("close", () => this.#sockets.delete(socket)));
    this.#sort(socket);
  });
  #namespace;
  #http;
  #tls;

  /**
   * @param {import("./namespace").Namespace} namespace @param {number} port
   * @param {tls.TlsOptions} identity @param {http.Server} web
   */
  constructor(namespace, port, identity, web) {
    this.port = port;
    this.#namespace = namespace;
    this.#http = web;
    this.#tls = tls.createServer(identity, (socket) => this.#sort(socket));
  }

  async comeUp() {
    if (!this.#server.listening) await once(this.#server.listen(this.port, "127.0.0.1"), "listening");
  }

  goDown() {
    this.#server.close();
    this.dropConnections();
    this.#namespace.loseLocks();
  }

  dropConnections() {
    for (const socket of this.#sockets) socket.destroy();
  }

  /** @param {net.Socket} socket */
  #sort(socket) {
    socket.on("error", () => socket.destroy());
    socket.once("data", (first) => {
      socket.pause().unshift(first);
      if (first[0] === TLS_HANDSHAKE) return void this.#tls.emit("connection", socket);
      if (first[0] === AMQP) new Connection(this.#namespace, socket);
      else this.#http.emit("connection", socket);
      socket.resume();
    });
  }
}

module.exports = { Front, httpServer, json };
