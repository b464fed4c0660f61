// node with_pg.mjs STREAM: listen, append each type, wake up, read.
import { once } from "node:events";
import pg from "pg";

const [stream] = process.argv.slice(2);
const client = new pg.Client();
await client.connect();

const [{ channel }] = (await client.query("SELECT stream_channel($1) AS channel", [stream])).rows;
await client.query(`LISTEN ${client.escapeIdentifier(channel)}`);
const woken = once(client, "notification");

await client.query("BEGIN");
const buffers = [Buffer.of(1), Buffer.of(2)];
await client.query("SELECT stream_append($1, $2)", [stream, "héllo"]);
await client.query("SELECT stream_append($1, $2::jsonb)", [stream, JSON.stringify({ n: 1 })]);
await client.query("SELECT stream_append($1, $2::bytea)", [stream, Buffer.of(0, 255)]);
await client.query("SELECT stream_append_batch($1, $2)", [stream, ["a", "b"]]);
await client.query("SELECT stream_append_batch($1, $2::jsonb[])", [stream, ['{"n": 2}']]);
await client.query("SELECT stream_append_batch($1, $2::bytea[])", [stream, buffers]);
await client.query("COMMIT");

const [{ payload }] = await woken;
console.log("woken for", payload);
const { rows } = await client.query("SELECT * FROM stream_read($1, after => $2)", [stream, 0]);
for (const { seq, data, bytes } of rows) {
  console.log(seq, bytes === null ? `text ${data}` : `bytes ${bytes.toString("hex")}`);
}
await client.end();
