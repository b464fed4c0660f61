/* "pg_streams append". */
import {
  assert,
  assertRefused,
  eventually,
  pgStreams,
  range,
  Server,
  start,
  test,
  unique,
} from "./support.mjs";

const server = await Server.shared();
const { config } = server;
const numbered = (count) => range(count).map((n) => `line ${n + 1}`);
const bytes = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));

/** Append to a new stream, and add what it then holds to the result. */
async function append(input, args = [], to = config) {
  const stream = unique();
  const result = await pgStreams(["append", stream, ...args], { config: to, input });
  const reader = await server.session({ database: to.database });
  const sql = "SELECT coalesce(data, end_status) AS text FROM stream_read($1, NULL, 1000000)";
  return { ...result, stored: (await reader.query(sql, [stream])).rows.map(({ text }) => text) };
}

test("a file gives the same entries however it was saved", async () => {
  const lines = ["é😀", "", ' "a",\\ {b}\t', "NULL", "last"];
  for (const end of ["\n", "\r\n", "\r"]) {
    const text = lines.join(end);
    for (const input of [text, text + end, `\ufeff${text}`, `\ufeff${text}${end}`]) {
      assert.deepEqual(await append(input), { status: 0, out: "", err: "", stored: lines });
    }
  }
  assert.deepEqual((await append("1%\r2%\r\nb\n")).stored, ["1%\r2%", "b"]);
  assert.deepEqual((await append("\n")).stored, [""]);
  assert.deepEqual((await append("\ufeff")).stored, []);
});

test("many lines are stored in order, in a few commits", async () => {
  const stream = unique();
  const lines = numbered(12_000);
  await pgStreams(["append", stream], { config, input: lines.join("\r\n") });
  assert.deepEqual(await server.stored(stream), lines);
  const commits = `SELECT count(DISTINCT e.xmin::text)::int FROM stream_entries e, stream_info($1) i
    WHERE e.stream_id = i.stream_id`;
  assert.ok((await server.value(commits, stream)) < 20);
});

test("a line is stored as soon as it is whole, wherever the pipe splits it", async () => {
  const stream = unique();
  const child = start(["append", stream], { config });
  const parts = [bytes("a\nb", [0xc3]), bytes([0xa9], "\nc\r"), "\n"];
  for (const [n, part] of parts.entries()) {
    child.stdin.write(part);
    await eventually(async () => (await server.stored(stream)).length === n + 1);
  }
  assert.deepEqual(await server.stored(stream), ["a", "bé", "c"]);
  child.stdin.end();
  assert.equal(await child.ended, 0);
});

test("what is not text is refused by its line, and the lines before it are stored", async () => {
  for (const [count, bad, pattern] of [
    [0, Buffer.from("\ufeffa\r\n", "utf16le"), /line 1 .*UTF-16.*; 0 lines were stored/],
    [1, Buffer.from("café au lait", "latin1"), /line 2 is not UTF-8.*; 1 line was stored/],
    [2, "a\0b", /line 3 .*zero byte.*; 2 lines were stored/],
    [2, [0xed, 0xa0, 0x80], /line 3 is not UTF-8/],
    [5001, [0xc0, 0xaf], /line 5002 is not UTF-8.*; 5001 lines were stored/],
  ]) {
    const before = numbered(count);
    const input = bytes(...before.map((line) => `${line}\n`), bad, "\nafter\n");
    const result = await append(input, ["--close"]);
    assertRefused(result, pattern);
    assert.deepEqual(result.stored, before);
  }
});

test("a line that the database refuses is found in its batch", async () => {
  const latin = await server.database("CREATE EXTENSION streams", "ENCODING LATIN1");
  const before = [...numbered(76), "é"];
  const result = await append([...before, "😀", "after"].join("\n"), [], latin);
  assertRefused(result, /line 78 was refused; 77 lines were stored: .*LATIN1/);
  assert.deepEqual(result.stored, before);
});

test("a line may be as long as an entry", async () => {
  const longest = "x".repeat(2 ** 24);
  const result = await append(`\ufeff${longest}\r\n${longest}y\n`);
  assertRefused(result, /line 2 is longer than 16777216 bytes; 1 line was stored/);
  assert.ok(result.stored.length === 1 && result.stored[0] === longest);
});

test("a line that never ends is refused before its end", async () => {
  const child = start(["append", unique()], { config });
  child.stdin.write("x".repeat(2 ** 24 + 10));
  assertRefused({ status: await child.ended, err: child.err }, /line 1 is longer/);
});

test("--close ends the stream, even an empty or closed one", async () => {
  assert.deepEqual((await append("a", ["--close"])).stored, ["a", "done"]);
  const stream = unique();
  for (const _ of range(2)) {
    assert.equal((await pgStreams(["append", "--close", stream], { config })).status, 0);
  }
  const late = await pgStreams(["append", "--close", stream], { config, input: "a\nb" });
  assertRefused(late, /line 1 was refused; 0 lines were stored: .*closed/);
  assert.deepEqual(await server.stored(stream), ["done"]);
});

test("a stream that cannot be written is refused before any input comes", async () => {
  await server.close("closed");
  for (const [stream, as, pattern] of [
    ["closed", config, /closed/],
    ["", config, /name/],
    ["a\nb", config, /control character/],
    ["theirs", await server.role("mine", "append"), /permission denied/],
  ]) {
    const child = start(["append", stream], { config: as });
    assertRefused({ status: await child.ended, err: child.err }, pattern);
  }
});

test("after a lost connection, it says what is stored and what may be", async () => {
  const stream = unique();
  const child = start(["append", stream], { config });
  child.stdin.write("a\nb\n");
  await eventually(async () => (await server.stored(stream)).length === 2);
  await server.rows(`SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
    WHERE application_name = 'pg_streams'`);
  child.stdin.end("c\n");
  const result = { status: await child.ended, err: child.err };
  assertRefused(result, /connection was lost; 2 lines were stored, and perhaps the next 1/);
});
