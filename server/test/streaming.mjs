/* Requests of the Durable Streams protocol, for the tests of "serve". */
import { assert, defer, eventually, serve } from "./support.mjs";

export const TEXT = { "content-type": "text/plain" };
export const JSON_TYPE = { "content-type": "application/json" };

export const producer = (seq, id = "p", epoch = 0) => ({
  "producer-id": id,
  "producer-epoch": epoch,
  "producer-seq": seq,
});

/** A response, with its body read into "text" and its next offset in "offset". */
async function whole(pending) {
  const response = await pending;
  const bytes = Buffer.from(await response.arrayBuffer());
  const { status, headers } = response;
  const offset = headers.get("stream-next-offset");
  return { status, headers, bytes, text: bytes.toString(), offset };
}

/** Collect the events of a response in "events", as they come.  "ended" resolves at its end. */
function collectEvents(response) {
  const events = [];
  async function read() {
    let rest = "";
    for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
      rest += text;
      if (!text.includes("\n")) continue;
      const blocks = rest.split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        const values = (name) =>
          [...block.matchAll(new RegExp(`^${name}: ?(.*)$`, "gm"))].map(([, value]) => value);
        const [event = "message"] = values("event");
        const [data, [id]] = [values("data"), values("id")];
        if (data.length > 0) events.push({ event, id, data: data.join("\n") });
      }
    }
  }
  const { status, headers } = response;
  const of = (type) => events.filter(({ event }) => event === type).map(({ data }) => data);
  return { status, headers, events, of, ended: response.body ? read().catch(() => {}) : undefined };
}

/** serve(), with a method for each kind of request, and metric(name). */
export async function gateway(config, args = [], options = {}) {
  const server = await serve(config, ["--metrics-listen", "127.0.0.1:0", ...args], options);
  const [, metrics] = await eventually(() => server.err.match(/metrics on (\S+)\s/));
  const call = (method, path, init) =>
    whole(server.fetch(`/v1/stream/${path}`, { method, ...init }));

  return Object.assign(server, {
    put: (name, headers = TEXT, body = undefined) => call("PUT", name, { headers, body }),
    post: (name, body, headers) => call("POST", name, { body, headers: { ...TEXT, ...headers } }),
    get: (path, headers) => call("GET", path, { headers }),
    head: (name) => call("HEAD", name),
    delete: (name) => call("DELETE", name),

    /** Open a stream of events, which is closed after the test. */
    async follow(path, init) {
      const controller = new AbortController();
      defer(() => controller.abort());
      const response = await server.fetch(path, { signal: controller.signal, ...init });
      return Object.assign(collectEvents(response), { close: () => controller.abort() });
    },

    async metric(name) {
      const text = await (await fetch(`${metrics}/metrics`)).text();
      const found = text.match(new RegExp(`^pg_streams_${name} (\\d+)$`, "m"));
      assert.ok(found, `there is no metric ${name}`);
      return Number(found[1]);
    },
  });
}
