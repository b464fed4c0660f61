import { connect, createServer } from "node:net";
import { defer, newPort, WORK } from "./support.mjs";

/** Stands between a client and a server, to count what passes and to cause faults. */
export class Relay {
  connections = 0;
  /** What clients have sent, and the number of bytes that they were sent. */
  sent = "";
  received = 0;
  /** New connections are accepted, and never answered. */
  silent = false;
  #links = new Set();
  #trap;
  #sprung;
  #bytesPerSecond;

  constructor(server) {
    this.server = server;
    this.config = { ...server.config, port: newPort() };
    const listener = createServer({ allowHalfOpen: true }, (client) => this.#link(client));
    listener.listen(`${WORK}/.s.PGSQL.${this.config.port}`);
    defer(() => {
      listener.close();
      this.cut();
    });
  }

  /** How often clients have sent this text. */
  count = (text) => this.sent.split(text).length - 1;

  cut() {
    for (const link of this.#links) link.cut();
  }

  /** Existing connections pass nothing on any more, not even their end. */
  freeze() {
    for (const link of this.#links) link.frozen = true;
  }

  /** Pass replies on no faster than this. */
  throttle(bytesPerSecond) {
    this.#bytesPerSecond = bytesPerSecond;
  }

  /** Let the next request with this text reach the server, and cut before its answer. */
  loseReplyTo(text) {
    this.#trap = text;
    return new Promise((resolve) => {
      this.#sprung = resolve;
    });
  }

  #link(client) {
    const server = connect(`${WORK}/.s.PGSQL.${this.server.config.port}`);
    const cut = () => {
      client.destroy();
      server.destroy();
      this.#links.delete(link);
    };
    const link = { cut, frozen: this.silent, trapped: false };
    this.connections++;
    this.#links.add(link);
    client.on("data", (chunk) => {
      this.sent += chunk.toString("latin1");
      if (this.#trap && chunk.includes(this.#trap)) [link.trapped, this.#trap] = [true];
      if (!link.frozen) server.write(chunk);
    });
    server.on("data", (chunk) => {
      this.received += chunk.length;
      if (link.trapped) this.#sprung(cut());
      else if (!link.frozen) client.write(chunk);
      if (!this.#bytesPerSecond) return;
      server.pause();
      setTimeout(() => server.resume(), (1000 * chunk.length) / this.#bytesPerSecond);
    });
    server.on("close", () => link.frozen || client.end());
    client.on("end", () => link.frozen || cut());
    client.on("error", () => link.frozen || cut());
    server.on("error", () => {});
  }
}
