// The browsers of node_load.mjs's "answers".  Plain sockets, to leave the CPU to the server.
import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";

const [{ port, path, names, tokens, skip }] = await once(process, "message");
const times = [];
let first, last;

/** HTTP's chunks end where events do, so their framing is in nobody's way. */
function read(name) {
  const socket = connect(port, "127.0.0.1").setEncoding("latin1");
  let rest = "";
  let expected = 0;
  socket.write(`GET /${path}${name} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n`);
  socket.on("data", (chunk) => {
    const events = (rest + chunk).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      const [, token, due] = event.match(/data: "(\d+) (\d+)"/) ?? [];
      if (token === undefined) continue;
      assert.equal(Number(token), expected++);
      if (token < skip) continue;
      last = Date.now();
      first ??= last;
      times.push(last - due);
    }
  });
  const ended = once(socket, "end").then(() => assert.equal(expected, tokens));
  return { opened: once(socket, "data"), ended };
}

const readers = names.map(read);
await Promise.all(readers.map((reader) => reader.opened));
process.send("listening");
await Promise.all(readers.map((reader) => reader.ended));
const sorted = Float64Array.from(times).sort();
const [p50, p99] = [0.5, 0.99].map((share) => sorted[Math.floor(sorted.length * share)]);
process.send({ p50, p99, rate: (times.length * 1000) / (last - first) }, () =>
  process.disconnect(),
);
