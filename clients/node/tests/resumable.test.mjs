import { createResumableStreamContext } from "pg-streams/resumable-stream";
import { assert, collect, connect, range, Server, test, unique } from "./support.mjs";

const server = await Server.shared();
const join = async (stream) => (await collect(await stream)).join("");

function context(keyPrefix) {
  const pending = [];
  const waitUntil = (promise) => pending.push(promise);
  const made = createResumableStreamContext({
    streams: connect(server.config),
    waitUntil,
    keyPrefix,
  });
  return { ...made, finished: () => Promise.all(pending) };
}

/** A makeStream whose controller the test holds. */
function source() {
  let controller;
  const stream = new ReadableStream({
    start(given) {
      controller = given;
    },
  });
  return [() => stream, controller];
}

test("an id is unknown, then running, then done, and expires after a day", async () => {
  const id = unique();
  const [first, second] = [context(), context()];
  const [makeStream, model] = source();
  assert.equal(await second.hasExistingStream(id), null);
  assert.equal(await second.resumeExistingStream(id), undefined);
  const original = await first.createNewResumableStream(id, makeStream);
  model.enqueue("Hello");
  assert.equal(await second.hasExistingStream(id), true);
  assert.equal(await context("other").hasExistingStream(id), null);
  const resumed = [
    await second.resumeExistingStream(id),
    await second.resumableStream(id, assert.fail),
  ];
  model.enqueue(" world");
  model.close();
  assert.deepEqual(
    await Promise.all([original, ...resumed].map(join)),
    Array(3).fill("Hello world"),
  );
  assert.equal(await second.hasExistingStream(id), "DONE");
  assert.equal(await second.resumeExistingStream(id), null);
  assert.equal(await second.resumableStream(id, assert.fail), null);
  const ttl = await server.value("SELECT ttl::text FROM stream_info($1)", `resumable-stream:${id}`);
  assert.equal(ttl, "1 day");
});

test("any string comes back exactly, from any skipCharacters", async () => {
  const id = unique();
  const { resumableStream } = context();
  const chunks = [
    "\ufeffa\0b",
    "",
    "\ud83d",
    "\ude00",
    "\ude00\ud83d",
    `x${"😀".repeat(200_000)}`,
    "é\r\n",
  ];
  const whole = chunks.join("");
  const [makeStream, model] = source();
  const original = await resumableStream(id, makeStream);
  const skips = [...range(11), whole.length - 1, whole.length + 5];
  const resumed = await Promise.all(skips.map((skip) => resumableStream(id, assert.fail, skip)));
  for (const chunk of chunks) model.enqueue(chunk);
  model.close();
  assert.ok((await join(original)) === whole);
  for (const [n, skip] of skips.entries())
    assert.ok((await join(resumed[n])) === whole.slice(skip), `${skip}`);
});

test("the reader that starts a stream can skip characters too", async () => {
  for (const method of ["resumableStream", "createNewResumableStream"]) {
    const [makeStream, model] = source();
    model.enqueue("Hello");
    model.close();
    assert.equal(await join(context()[method](unique(), makeStream, 2)), "llo");
  }
});

test("production goes on when the first reader leaves, until waitUntil's promise", async () => {
  const id = unique();
  const { resumableStream, finished } = context("chat");
  const [makeStream, model] = source();
  const reader = (await resumableStream(id, makeStream)).getReader();
  const read = reader.read();
  await reader.cancel();
  await read;
  for (const n of range(1000)) model.enqueue(`${n}`);
  model.close();
  await finished();
  assert.deepEqual(await server.stored(`chat:${id}`), [...range(1000).map(String), "done"]);
});

test("a source that fails is an error for its readers", async () => {
  const id = unique();
  const { resumableStream, resumeExistingStream, finished } = context();
  const [makeStream, model] = source();
  const error = new Error("the model broke");
  const original = await resumableStream(id, makeStream);
  const resumed = await resumeExistingStream(id);
  model.error(error);
  await assert.rejects(join(original), error);
  await assert.rejects(join(resumed), /ended as failed/);
  await assert.rejects(
    resumableStream(unique(), () => assert.fail(error)),
    error,
  );
  await finished();
});

test("cancel aborts the signal of a source that passes no cancel on", async () => {
  const id = unique();
  const { resumableStream, cancel, finished } = context();
  const chunks = await resumableStream(id, ({ signal }) => {
    const start = (controller) => signal.addEventListener("abort", () => controller.close());
    return new ReadableStream({ start }).tee()[0];
  });
  await cancel(id);
  await finished();
  assert.equal(await join(chunks), "");
});
