/* The packages' scenarios for Server-Sent Events, with /v1/events in place of their sse(). */
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { get } from "node:http";
import { runScenario } from "../../clients/node/tests/scenario.mjs";
import { connect, mint, Server, serve, slowTest, test } from "./support.mjs";

const FOLDER = new URL("../../clients/scenarios/", import.meta.url);
const PARAMETERS = { mustExist: "must_exist", streamId: "stream_id" };
const server = await Server.shared();

/** A client of the Node package whose sse() relays pg_streams, and whose close() stops that. */
function connectThroughServer(config, options) {
  const streams = connect(config, options);
  let started;
  streams.sse = async (stream, request, response, given = {}) => {
    started ??= serve(config);
    const query = new URLSearchParams({
      ...(typeof stream === "string" ? { stream } : stream),
      token: mint(),
    });
    for (const [name, value] of Object.entries(given)) {
      if (value === null) continue;
      query.set(
        PARAMETERS[name] ?? name,
        typeof value === "string" ? value : JSON.stringify(value),
      );
    }
    const forwarded = get(`${(await started).url}/v1/events?${query}`, {
      headers: request.headers,
    });
    response.on("close", () => forwarded.destroy());
    const [reply] = await once(
      forwarded.on("error", () => {}),
      "response",
    );
    response.writeHead(reply.statusCode, reply.headers).flushHeaders();
    reply.on("error", () => response.destroy()).pipe(response);
  };
  const close = streams.close.bind(streams);
  streams.close = async (...args) => {
    (await started)?.kill("SIGTERM");
    return close(...args);
  };
  return streams;
}

/** The steps without the start { last }, which only the packages have. */
const withoutLast = (steps) =>
  steps.map((step) =>
    Array.isArray(step.each)
      ? { ...step, each: step.each.filter((it) => !/"last":/.test(JSON.stringify(it))) }
      : step,
  );

for (const file of readdirSync(FOLDER).filter((name) => name.endsWith(".json"))) {
  const scenarios = JSON.parse(readFileSync(new URL(file, FOLDER), "utf8"));
  for (const [name, scenario] of Object.entries(scenarios)) {
    const { steps = scenario } = scenario;
    const text = JSON.stringify(steps);
    // A scenario that expects a TypeError is about a function's arguments, not about HTTP.
    if (!text.includes('"get":') || text.includes('"TypeError"')) continue;
    // The server's interval is fixed, and long.
    const register = text.includes('"keepAliveMs"') ? slowTest : test;
    register(`${file}: ${name}`, () =>
      runScenario(server, withoutLast(steps), connectThroughServer),
    );
  }
}
