/* The package as users get it, in folders outside the checkout. */
import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { assert, run, Server, slowTest, test, unique, WORK } from "./support.mjs";

const server = await Server.shared();
const REPO = fileURLToPath(new URL("../../..", import.meta.url));

const read = (file) => readFileSync(`${REPO}/${file}`, "utf8");
const npm = (cwd, ...args) => run("npm", [...args, "--prefer-offline", "--no-audit"], { cwd });

function newFolder() {
  const folder = `${WORK}/${unique("app")}`;
  mkdirSync(folder);
  writeFileSync(`${folder}/package.json`, "{}");
  return folder;
}

/** What a new clone would have of the package, with uncommitted changes. */
function newClone() {
  const clone = `${WORK}/${unique("clone")}`;
  const filter = (path) => !/\/(node_modules|dist)$/.test(path);
  for (const path of ["package.json", ".gitignore", "clients/node"]) {
    cpSync(`${REPO}/${path}`, `${clone}/${path}`, { recursive: true, filter });
  }
  return clone;
}

async function assertRunsExample(cwd) {
  const [, code, output] = read("clients/node/README.md").match(
    /```js\n(.*?)```\n```text\n(.*?)```/s,
  );
  const { host, port, user, database } = await server.database("CREATE EXTENSION streams");
  const env = { ...process.env, PGHOST: host, PGPORT: port, PGUSER: user, PGDATABASE: database };
  writeFileSync(`${cwd}/example.mjs`, `import "pg-streams/resumable-stream";\n${code}`);
  assert.equal((await run("node", ["example.mjs"], { cwd, env })).stdout, output);
}

async function assertTypeChecks(cwd, code, ...flags) {
  writeFileSync(`${cwd}/typed.mts`, code);
  const options = ["--strict", "--noEmit", "--module", "nodenext", "--types", "node", ...flags];
  const tsc = `${REPO}/clients/node/node_modules/.bin/tsc`;
  await run(tsc, [...options, "typed.mts"], { cwd }).catch(({ stdout }) => assert.fail(stdout));
}

slowTest("an archive installs, runs the README's example, and has its types", async () => {
  const [source, app] = [`${newClone()}/clients/node`, newFolder()];
  await npm(source, "ci");
  await npm(source, "pack");
  await npm(app, "install", `${source}/pg-streams-${JSON.parse(read("package.json")).version}.tgz`);
  await assertRunsExample(app);
  await assertTypeChecks(
    app,
    `import { Streams } from "pg-streams";
     const streams = new Streams();
     streams.work("g", {}, (entry, { tx }) => tx.query("", [entry.seq + entry.attempt]));
     streams.work("g", { batch: 9 }, (entries) => entries[0].data);
     streams.work("g", { transaction: (run) => run({ any: 1 }) }, (_, { tx }) => tx.any);
     const transaction = (run: (tx: Date) => Promise<void>) => run(new Date());
     streams.work("g", { transaction, retryIn: (n) => n + " s" }, (_, { tx }) => tx.getTime());
     // @ts-expect-error
     streams.work("g", { transaction }, (_, { tx }) => tx.query(""));
     streams.project("p", { prefix: "a", transaction }, (rows, { tx }) => rows[0].kind + tx.getTime());
     for await (const row of streams.follow({ prefix: "a" }, "now")) row.feedSeq.toFixed();
     // @ts-expect-error
     streams.schedule("s", "x", { at: new Date(), after: "1 s" });
     // @ts-expect-error
     streams.create("s", { ttl: 3600 });
     // @ts-expect-error
     streams.work("g", { transaction: false }, (_, { tx }) => tx.query(""));`,
  );
});

slowTest("a git URL installs, and runs the README's example", async () => {
  const [clone, app] = [newClone(), newFolder()];
  const identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"];
  for (const command of ["init", "add .", "commit -m test"]) {
    await run("git", [...identity, ...command.split(" ")], { cwd: clone });
  }
  await npm(app, "install", `git+file://${clone}`);
  await assertRunsExample(app);
});

test("the manifest for git URLs describes the same package, at the extension's version", () => {
  const root = JSON.parse(read("package.json").replaceAll("./clients/node/", "./"));
  const own = JSON.parse(read("clients/node/package.json"));
  for (const field of [
    "name",
    "version",
    "license",
    "type",
    "engines",
    "exports",
    "dependencies",
  ]) {
    assert.deepEqual(root[field], own[field]);
  }
  assert.ok(read("streams.control").includes(`default_version = '${own.version}'`));
});
