/* The server stays awake only through the short waits around a lone write. */
import { readFileSync } from "node:fs";
import { assert, eventually, PLAIN_PROGRAM, Server, serve, slowTest, unique } from "../support.mjs";
import { dial, statusesOf, withBody } from "../wire.mjs";

const database = await Server.shared();
const WRITES = 200;

slowTest("it goes to sleep after a run of lone writes", async () => {
  // Under the sanitizers no wait is short enough.
  const http = await serve(database.config, [], { program: PLAIN_PROGRAM });
  const stream = unique();
  await database.rows("SELECT stream_create($1)", stream);

  // A connection's requests are served in turn, so each of these follows the last at once.
  const socket = await dial(http);
  socket.write(Buffer.concat(Array(WRITES).fill(withBody("POST", `/v1/stream/${stream}`, "a"))));
  await eventually(() => statusesOf(socket).length === WRITES);
  assert.deepEqual(statusesOf(socket), Array(WRITES).fill(204));

  let timesAsleep = 0;
  await eventually(() => {
    const isAsleep = /^State:\sS/m.test(readFileSync(`/proc/${http.pid}/status`, "utf8"));
    timesAsleep = isAsleep ? timesAsleep + 1 : 0;
    return timesAsleep === 10;
  });
});
