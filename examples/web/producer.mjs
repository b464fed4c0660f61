/*
 * Stands in for a language model: appends a prepared text, word by word.
 * server.mjs forks one per answer, with the stream's name and the prompt.
 */
import { setTimeout } from "node:timers/promises";
import pg from "pg";

const [stream, prompt] = process.argv.slice(2);

const ANSWER = `You asked: “${prompt}”

No model is running here, so this reply is always the same. What is real is how it reaches you. \
Each word is committed to Postgres by its own call to stream_append. A notification wakes the web \
server, which reads the new entries and passes them on as Server-Sent Events.

So try to break it. Reload, and the words so far come back from the table while the rest keep \
arriving. Open a second tab, and it follows along. Drop the connection, and the browser asks for \
what came after the last number it saw.

Stop closes the stream, from any tab, and the producer finds out when its next append is refused. \
Kill the producer, and nobody is left to say goodbye: after three silent seconds Postgres closes \
the stream as abandoned, and every reader is told.`;

process.once("disconnect", () => process.exit());

const client = new pg.Client({ application_name: stream });
await client.connect();
await client.query(
  "SELECT stream_create($1, ttl => '1 hour', idle_timeout => '3 s', metadata => $2)",
  [stream, { prompt }],
);
process.send?.("created");

// With its stream_id, an append fails if the stream was deleted, and does not make a new one.
const [{ id }] = (await client.query("SELECT stream_id AS id FROM stream_info($1)", [stream])).rows;

try {
  for (const token of ANSWER.match(/\s*\S+/g) ?? []) {
    await client.query("SELECT stream_append($1, $2, stream_id => $3)", [stream, token, id]);
    await setTimeout(50 + 100 * Math.random());
  }
  await client.query("SELECT stream_close($1, stream_id => $2)", [stream, id]);
} catch (error) {
  const code = error instanceof pg.DatabaseError && error.code;
  const closedOrDeleted = code === "ST001" || code === "ST004";
  if (!closedOrDeleted) throw error;
}
await client.end();
process.disconnect?.();
