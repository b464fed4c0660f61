// Drives the Node reader for test_readers.py, which describes the messages.
import { createInterface } from "node:readline";
import { StreamError, StreamReader } from "../node/stream-reader.mjs";

const { poll, timeout, batch } = JSON.parse(process.argv[2]);
const reader = new StreamReader({}, { pollMs: poll * 1000, timeoutMs: timeout * 1000, batch });
const controllers = new Map();
let resume;
const resumed = new Promise((resolve) => {
  resume = resolve;
});

async function follow(follower, stream, after, streamId, stall) {
  const report = (event) => console.log(JSON.stringify({ follower, ...event }));
  const { signal } = controllers.set(follower, new AbortController()).get(follower);
  try {
    for await (const entry of reader.follow(stream, after, { streamId, signal })) {
      const { seq, data, bytes, endStatus } = entry;
      const hex = bytes?.toString("hex") ?? null;
      report({ seq, data, hex, end: endStatus, stream_id: entry.streamId });
      if (stall) await resumed;
    }
    report({ outcome: "ended" });
  } catch (error) {
    if (error instanceof StreamError) report({ outcome: error.code ?? error.message });
    else if (error.name === "AbortError") report({ outcome: "cancelled" });
    else throw error;
  }
}

for await (const line of createInterface(process.stdin)) {
  const [command, ...args] = JSON.parse(line);
  if (command === "follow") follow(...args);
  if (command === "cancel") controllers.get(args[0]).abort();
  if (command === "resume") resume();
}
await reader.close();
