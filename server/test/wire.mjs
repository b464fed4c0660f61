/* Requests byte for byte, which fetch() would tidy or refuse, and clients that misbehave. */
import { once } from "node:events";
import { connect } from "node:net";
import { assert, defer, eventually, mint, unique } from "./support.mjs";

/** A connection to a server of serve().  "received" has all that came, and "closed" its end. */
export async function dial({ port }) {
  const socket = connect(port, "127.0.0.1").on("error", () => {});
  socket.received = "";
  socket.on("data", (chunk) => (socket.received += chunk.toString("latin1")));
  defer(() => socket.destroy());
  await once(socket, "connect");
  return socket;
}

/** The head of a request.  It has a token for everything, unless a header says otherwise or is null. */
export function head(method, target, headers = {}) {
  const all = { host: "localhost", authorization: `Bearer ${mint()}`, ...headers };
  const lines = Object.entries(all).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => `${name}: ${value}\r\n`),
  );
  return `${method} ${target} HTTP/1.1\r\n${lines.join("")}\r\n`;
}

/** A whole request with a body, by default of text. */
export function withBody(method, target, body, headers = {}) {
  const framing = { "content-type": "text/plain", "content-length": Buffer.byteLength(body) };
  return Buffer.concat(
    [head(method, target, { ...framing, ...headers }), body].map((part) => Buffer.from(part)),
  );
}

/** The statuses of the replies that a connection has received. */
export const statusesOf = (socket) =>
  [...socket.received.matchAll(/HTTP\/1\.1 (\d{3}) /g)].map(([, status]) => Number(status));

/** Wait for a connection's first reply, and return its status; undefined if it ends without one. */
export async function statusOf(socket) {
  await eventually(() => socket.received.includes("\r\n\r\n") || socket.closed);
  return statusesOf(socket)[0];
}

/** Send a request on a new connection, and return the status of the reply. */
export async function ask(http, request) {
  const socket = await dial(http);
  socket.write(request);
  const status = await statusOf(socket);
  socket.destroy();
  return status;
}

/** Assert that a well-behaved client can create, append and read. */
export async function assertServes(http) {
  const path = `/v1/stream/${unique("probe")}`;
  const headers = { "content-type": "text/plain" };
  assert.equal((await http.fetch(path, { method: "PUT", headers })).status, 201);
  assert.equal((await http.fetch(path, { method: "POST", headers, body: "a" })).status, 204);
  assert.equal(await (await http.fetch(path)).text(), "a");
}
