/* The manual's examples for pg_streams run and print what it says, and it leaves out no option. */
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname } from "node:path";
import {
  assert,
  blocksOf,
  eventually,
  mint,
  pgStreams,
  Server,
  serve,
  sign,
  sourceOf,
  test,
  WORK,
} from "./support.mjs";

const server = await Server.shared();
const EXAMPLE = /(?<!<!-- not run -->\n)^```sh\n(.*?)^```\n(?:```text\n(.*?)^```\n)?/gms;
const comparable = (text) => text.replace(/00:00:\d\d/g, "00:00:00").trim();

/** Run the shell examples of a text in order, with a new database and a server for it. */
async function runExamples(text, prelude = "") {
  const config = await server.database("CREATE EXTENSION streams");
  const http = await serve(config);
  const examples = [...text.matchAll(EXAMPLE)];
  assert.ok(examples.length > 0);
  const script = examples.map(([, code]) => code).join("printf '\\0'\n");
  const { status, out } = await pgStreams(
    [
      "-ec",
      `exec 2>&1; ${prelude}\n${script.replaceAll("localhost:4437", `127.0.0.1:${http.port}`)}`,
    ],
    {
      program: "bash",
      config,
      env: { PATH: `${dirname(process.env.PG_STREAMS)}:${process.env.PATH}`, CURL_HOME: WORK },
    },
  );
  assert.deepEqual(
    out.split("\0").map(comparable),
    examples.map(([, , printed]) => comparable(printed ?? "")),
  );
  assert.equal(status, 0);
}
// curl shows a progress meter where its output is no terminal.
writeFileSync(`${WORK}/.curlrc`, "no-progress-meter\n");

for (const page of ["shell", "guide-http", "http"]) {
  test(`the commands of ${page}.md`, () => runExamples(sourceOf(`docs/${page}.md`)));
}

test("the README's curl lines", () =>
  runExamples(
    sourceOf("README.md").match(/^```sh\ncurl .*?^```\n(```text.*?^```\n)?/ms)[0],
    `token=${mint()}`,
  ));

test("tokens as the manual mints them allow what it says", async () => {
  const http = await serve(server.config);
  const jose = JSON.stringify(createRequire(import.meta.url).resolve("jose"));
  const [node] = blocksOf("docs/guide-http.md", "js");
  const [python] = blocksOf("docs/guide-http.md", "python");
  const minted = await Promise.all([
    pgStreams(
      [
        "--input-type=module",
        "-e",
        `${node.replace('"jose"', jose)} console.log(await tokenFor(7))`,
      ],
      { program: process.execPath },
    ),
    pgStreams(["-c", `${python}print(token_for(7))`], { program: process.env.PYTHON }),
  ]);
  const statuses = (token, ...names) =>
    Promise.all(
      names.map(async (name) => (await http.fetch(`/v1/stream/${name}`, { token })).status),
    );
  for (const { out, err } of minted)
    assert.deepEqual(await statuses(out.trim(), "user/7/a", "user/70/a"), [404, 403], err);
  assert.deepEqual(
    await statuses(sign(blocksOf("docs/http.md", "json")[0]), "chat/1", "other"),
    [404, 403],
  );
});

test("the manual and its page for man have every option, and no other", async () => {
  const optionsIn = (text) => new Set(text.match(/(?<![\w-])--[a-z][a-z-]+/g));
  const all = new Set(["--help"]);
  for (const command of ["serve", "tail", "append", "status", "token"]) {
    const { out } = await pgStreams([command, "--help"]);
    const documented = optionsIn(sourceOf(command === "serve" ? "docs/http.md" : "docs/shell.md"));
    for (const option of optionsIn(out.split("Connection options")[0]))
      assert.ok(documented.has(option), option);
    for (const option of optionsIn(out)) all.add(option);
  }
  assert.deepEqual(optionsIn(sourceOf("server/pg_streams.1").replaceAll("\\-", "-")), all);
});

test("the manual has every metric", async () => {
  const http = await serve(server.config, ["--metrics-listen", "127.0.0.1:0"]);
  const [, url] = await eventually(() => http.err.match(/metrics on (\S+)\n/));
  const served = (await (await fetch(new URL("/metrics", url))).text()).match(
    /(?<=^# TYPE pg_streams_)\w+/gm,
  );
  const table = sourceOf("docs/http.md")
    .split("## Metrics")[1]
    .match(/^\| `.*?\|/gm)
    .join("");
  assert.deepEqual(table.match(/\w+/g).sort(), served.sort());
});
