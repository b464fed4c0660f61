/* Runs one scenario of clients/scenarios against the Node package. */
import { once } from "node:events";
import { createServer, get } from "node:http";
import { inspect } from "node:util";
import { GiveUp, PauseGroup, RetryLater } from "pg-streams";
import { expand, matches } from "./patterns.mjs";
import { Relay } from "./relay.mjs";
import { aborted, assert, connect, defer, gate, range, sleep, unique } from "./support.mjs";

const DEADLINE_MS = 20_000;
const COMMON_KEYS = ["returns", "throws", "eventually", "save", "start"];
const INTEGERS = [20, 21, 23];
const types = {
  getTypeParser(oid) {
    if (oid === 16) return (text) => text === "t";
    if (oid === 17) return (text) => Buffer.from(text.slice(2), "hex");
    return INTEGERS.includes(oid) ? Number : String;
  },
};

/** An expectation that was not met, as opposed to an error of the step itself. */
class Unmet extends Error {}

/** The events of a response, as an EventSource gives them. */
async function* eventsOf(response) {
  let text = "";
  let id = "";
  for await (const chunk of response.setEncoding("utf8")) {
    const blocks = (text + chunk).split("\n\n");
    text = blocks.pop();
    for (const block of blocks) {
      const field = (name) =>
        block.split(/\r\n?|\n/).flatMap((line) => {
          return line.startsWith(`${name}:`) ? [line.slice(name.length + 1).replace(/^ /, "")] : [];
        });
      if (field("data").length === 0) continue;
      id = field("id").at(-1) ?? id;
      yield { event: field("event").at(-1) ?? "message", id, data: field("data").join("\n") };
    }
  }
}

/** For each kind of step, its other keys and what it does.  "this" is the Scope. */
const STEPS = {
  call: [
    ["on", "args", "options", "handler"],
    function ({ call, on = "streams", args = [], options, handler }) {
      const target = this.lookUp(on);
      call = this.expand(call);
      if (typeof target[call] !== "function") {
        assert.ok(call in target, `${on} has no ${call}`);
        return target[call];
      }
      const given = this.expand(args);
      // Node needs a value for each argument in front of the options.
      const before = { follow: 2, end: 2 }[call] ?? 0;
      if (options !== undefined && given.length < before) given.length = before;
      if (options !== undefined || handler !== undefined) given.push(this.expand(options));
      if (handler !== undefined) given.push(this.handler(call, handler));
      return target[call](...given);
    },
  ],
  take: [
    ["on"],
    async function ({ take, on }) {
      const iterator = this.lookUp(on);
      const items = [];
      while (items.length !== this.expand(take)) {
        const { done, value } = await iterator.next();
        if (done) break;
        items.push(value);
      }
      return items;
    },
  ],
  sql: [
    ["params", "on"],
    async function ({ sql, params, on = "superuser" }) {
      const query = {
        text: this.expand(sql),
        values: this.expand(params),
        rowMode: "array",
        types,
      };
      return [await (await this.connection(on)).query(query)].flat().at(-1).rows;
    },
  ],
  stored: [
    [],
    async function ({ stored }) {
      const sql = "SELECT data, bytes, end_status FROM stream_read($1, NULL, 1000000)";
      const rows = await STEPS.sql[1].call(this, { sql, params: [stored] });
      return rows.map(([data, bytes, endStatus]) => data ?? bytes ?? endStatus);
    },
  ],
  client: [
    ["options", "connection", "via"],
    async function ({ client, options, connection, via }) {
      const { server } = this.run;
      const routes = { pooler: () => server.pooler(), relay: () => this.run.relay.config };
      const { sslmode, ...overrides } = this.expand(connection) ?? {};
      const config = { ...(via ? await routes[via]() : server.config), ...overrides };
      if (sslmode) config.ssl = sslmode !== "disable";
      this.run.variables[client] = this.run.open(config, this.expand(options));
    },
  ],
  relay: [
    ["args"],
    function ({ relay, args = [] }) {
      const result = this.run.relay[relay](...this.expand(args));
      return relay === "count" ? result : undefined;
    },
  ],
  get: [
    ["options", "headers", "on"],
    async function ({ get: stream, options, headers, on = "streams" }) {
      const refused = gate();
      const http = createServer((request, response) => {
        this.lookUp(on)
          .sse(this.expand(stream), request, response, this.expand(options))
          .catch((error) => refused.open(Promise.reject(error)));
      });
      await once(http.listen(0, "127.0.0.1"), "listening");
      const request = get(`http://127.0.0.1:${http.address().port}`, {
        headers: this.expand(headers),
      });
      const close = () => void request.destroy();
      defer(() => http.close(close()));
      const [response] = await Promise.race([
        once(request.on("error", close), "response"),
        refused,
      ]);
      const events = eventsOf(response.on("error", close));
      const next = () => events.next();
      return { status: response.statusCode, headers: response.headers, next, close };
    },
  ],
  value: [
    [],
    function ({ value }) {
      return this.expand(value);
    },
  ],
  await: [
    [],
    async function ({ await: name }) {
      const results = await Promise.all(this.run.started[name].splice(0));
      return results.length === 1 ? results[0] : results;
    },
  ],
  each: [
    ["steps"],
    async function ({ each, steps }) {
      const items = this.expand(each);
      for (const it of typeof items === "number" ? range(items) : items) {
        await this.with({ it }).steps(steps);
      }
    },
  ],
  if: [
    ["is", "steps"],
    async function ({ if: value, is, steps }) {
      if (matches(this.expand(value), this.expand(is))) await this.steps(steps);
    },
  ],
  record: [
    ["in"],
    function ({ record, in: name = "seen" }) {
      this.run.variables[name] ??= [];
      this.run.variables[name].push(this.expand(record));
    },
  ],
  open: [
    [],
    function ({ open }) {
      this.run.gate(this.expand(open)).open();
    },
  ],
  wait: [
    [],
    function ({ wait }) {
      const target = this.expand(wait);
      return target instanceof AbortSignal ? aborted(target) : this.run.gate(target);
    },
  ],
  sleep: [[], (step) => sleep(step.sleep)],
  block: [[], ({ block }) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, block)],
  throw: [
    ["args"],
    function ({ throw: name, args = [] }) {
      throw new { Error, GiveUp, PauseGroup, RetryLater }[name](...this.expand(args));
    },
  ],
};

/** The variables of a loop or of one call of a handler, in front of the scenario's. */
class Scope {
  constructor(run, locals) {
    this.run = run;
    this.locals = locals;
  }

  with = (locals) => new Scope(this.run, { ...this.locals, ...locals });
  expand = (value) => expand(value, (name) => this.lookUp(name));

  lookUp(name) {
    if (name in this.locals) return this.locals[name];
    if (!(name in this.run.variables)) this.run.variables[name] = unique(name.toLowerCase());
    return this.run.variables[name];
  }

  /** The connection in a variable, which is opened on first use. */
  async connection(name) {
    const { variables, opening, server } = this.run;
    if (name in this.locals) return this.locals[name];
    opening[name] ??= server.session();
    variables[name] = await opening[name];
    return variables[name];
  }

  handler(call, steps) {
    if (!Array.isArray(steps)) return this.expand(steps);
    const run = (locals) =>
      this.with(locals)
        .steps(steps)
        .catch((error) => {
          if (error instanceof Unmet) this.run.unmet.open(Promise.reject(error));
          throw error;
        });
    if (call === "produce") return (out) => run({ out });
    return (entry, context) => run({ entry, ...context });
  }

  async steps(steps) {
    for (const step of steps) {
      const result = this.step(step);
      if (step.start) {
        this.run.started[step.start] ??= [];
        this.run.started[step.start].push(result);
        result.catch(() => {});
      } else {
        await result;
      }
    }
  }

  async step(step) {
    const kind = Object.keys(step).find((key) => key in STEPS);
    const known = [kind, ...(STEPS[kind]?.[0] ?? []), ...COMMON_KEYS];
    const unknown = Object.keys(step).filter((key) => !known.includes(key));
    if (!kind || unknown.length > 0) throw new Unmet(`unknown keys: ${unknown}`);
    for (const deadline = Date.now() + DEADLINE_MS; ; await sleep(10)) {
      try {
        const result = await this.check(step, STEPS[kind][1]);
        if (step.save) this.run.variables[step.save] = result;
        return result;
      } catch (error) {
        if (!step.eventually || Date.now() > deadline) throw error;
      }
    }
  }

  async check(step, action) {
    const unmet = (what, found) =>
      new Unmet(`${JSON.stringify(step)}\n${what} ${inspect(found, { depth: 4 })}`);
    let result;
    try {
      result = await action.call(this, step);
    } catch (error) {
      if (error instanceof Unmet || !("throws" in step)) throw error;
      if (!matches(error, this.expand(step.throws))) throw unmet("threw", error);
      return error;
    }
    const wrong = "returns" in step && !matches(result, this.expand(step.returns));
    if (wrong || "throws" in step) throw unmet(`with ${inspect(this.locals.it)}, gave`, result);
    return result;
  }
}

/** "open" makes the scenario's clients.  The HTTP server's tests give their own. */
export async function runScenario(server, steps, open = connect) {
  const gates = {};
  let relay;
  const run = {
    server,
    open,
    variables: { streams: open(server.config), seen: [] },
    opening: {},
    started: {},
    unmet: gate(),
    gate: (name) => (gates[name] ??= gate()),
    get relay() {
      relay ??= new Relay(server);
      return relay;
    },
  };
  await Promise.race([new Scope(run, {}).steps(steps), run.unmet]);
}
