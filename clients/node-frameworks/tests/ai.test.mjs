/* The recipes for the Vercel AI SDK, read by the transport that useChat uses. */
import assert from "node:assert/strict";
import { DefaultChatTransport, readUIMessageStream } from "ai";
import { column, eventually, listen, recipe, test } from "./support.mjs";

const { model } = await recipe("model");
const { app } = await recipe("chat");
const routes = await recipe("resumable");
const MESSAGES = [{ id: "m", role: "user", parts: [{ type: "text", text: "Why?" }] }];

/** Each gives a fetch that reaches its recipe's routes. */
const SERVERS = {
  async "a chat"(t, cookie = "user=1") {
    const { url } = await listen(t, app);
    return (path, init) => fetch(url + path, { ...init, headers: { ...init?.headers, cookie } });
  },
  "resumable-stream": () => (path, init) => {
    const [id, action] = path.split("/").slice(3);
    const route = { stream: routes.resume, stop: routes.stop }[action] ?? routes.send;
    return route(new Request(`http://127.0.0.1${path}`, init), { params: Promise.resolve({ id }) });
  },
};

/** Make the model say only what the test tells it to.  Like a provider, it fails when aborted. */
function takeOverModel(t) {
  const calls = [];
  t.mock.method(model, "doStream", async ({ abortSignal: signal }) => ({
    stream: new ReadableStream({
      start(controller) {
        controller.enqueue({ type: "text-start", id: "1" });
        signal.addEventListener("abort", () => controller.error(signal.reason));
        const say = (delta) => controller.enqueue({ type: "text-delta", id: "1", delta });
        const finish = () => {
          controller.enqueue({ type: "text-end", id: "1" });
          controller.close();
        };
        calls.push({ signal, say, finish });
      },
    }),
  }));
  return calls;
}

/** Build the message as useChat does.  The result's text grows, and its done settles at the end. */
function watch(stream) {
  const view = { text: "" };
  view.done = (async () => {
    for await (const { id, parts } of readUIMessageStream({ stream, terminateOnError: true })) {
      Object.assign(view, { id, text: parts.map((part) => part.text ?? "").join("") });
    }
  })();
  return view;
}

let chats = 0;

function chatOn(fetch, chatId = `chat${++chats}`) {
  const transport = new DefaultChatTransport({ fetch });
  return {
    chatId,
    send: (abortSignal) =>
      transport.sendMessages({
        chatId,
        messages: MESSAGES,
        trigger: "submit-message",
        abortSignal,
      }),
    resume: () => transport.reconnectToStream({ chatId }),
    stop: () => fetch(`/api/chat/${chatId}/stop`, { method: "POST" }),
  };
}

const nothingToResume = (chat) => eventually(async () => (await chat.resume()) === null);

for (const [name, start] of Object.entries(SERVERS)) {
  test(`${name}: the recipe's model answers, and then there is nothing to resume`, async (t) => {
    const chat = chatOn(await start(t));
    assert.equal(await chat.resume(), null);
    const view = watch(await chat.send());
    await view.done;
    assert.equal(view.text, "The sky is blue.");
    await nothingToResume(chat);
  });

  test(`${name}: a reload gets the whole message from one call of the model`, async (t) => {
    const calls = takeOverModel(t);
    const chat = chatOn(await start(t));
    const leaving = new AbortController();
    const before = watch(
      (await chat.send(leaving.signal)).pipeThrough(new TransformStream(), leaving),
    );
    const call = await eventually(() => calls[0]);
    call.say("Two\n\nlines, ");
    await eventually(() => before.text);
    leaving.abort();
    await assert.rejects(before.done);

    call.say("said while away, ");
    const after = watch(await eventually(chat.resume));
    await eventually(() => after.text.endsWith("away, "));
    assert.equal(call.signal.aborted, false);
    call.say("é😀");
    call.finish();
    await after.done;
    assert.deepEqual([after.id, after.text], [before.id, "Two\n\nlines, said while away, é😀"]);
    assert.equal(calls.length, 1);
  });

  test(`${name}: Stop aborts a silent model and ends every reader, and the chat goes on`, async (t) => {
    const calls = takeOverModel(t);
    const chat = chatOn(await start(t));
    const first = watch(await chat.send());
    (await eventually(() => calls[0])).say("So far");
    const second = watch(await eventually(chat.resume));
    await eventually(() => first.text && second.text);

    assert.equal((await chat.stop()).status, 204);
    await eventually(() => calls[0].signal.aborted);
    await Promise.all([first.done, second.done]);
    assert.deepEqual([first.text, second.text], ["So far", "So far"]);
    assert.equal(await chat.resume(), null);

    const next = watch(await chat.send());
    (await eventually(() => calls[1])).say("Anew");
    const resumed = watch(await eventually(chat.resume));
    calls[1].finish();
    await Promise.all([next.done, resumed.done]);
    assert.equal(resumed.text, "Anew");
  });
}

test("a chat: another user can neither resume nor stop it", async (t) => {
  const calls = takeOverModel(t);
  const ann = chatOn(await SERVERS["a chat"](t));
  const view = watch(await ann.send());
  const bob = chatOn(await SERVERS["a chat"](t, "user=2"), ann.chatId);
  assert.equal(await bob.resume(), null);
  await bob.stop();
  assert.equal((await chatOn(await SERVERS["a chat"](t, ""), ann.chatId).stop()).status, 401);
  (await eventually(() => calls[0])).finish();
  await view.done;
  const statuses = "SELECT end_status FROM streams.stream_list($1)";
  assert.deepEqual(await column(statuses, `user/1/chat/${ann.chatId}/`), ["done"]);
});
