/* What all commands share: help, mistakes on the command line, and connecting. */
import { readFileSync, writeFileSync } from "node:fs";
import { assert, assertRefused, eventually, pgStreams, Server, test, unique } from "./support.mjs";

const server = await Server.shared();
const { config } = server;

/** The commands that connect, with the arguments that they need. */
const CONNECTING = [
  ["serve", "--listen", "127.0.0.1:0"],
  ["tail", "s"],
  ["append", "s"],
  ["status"],
];
const COMMANDS = [...CONNECTING.map(([command]) => command), "token"];

async function assertAllRefuse(options, pattern, more = []) {
  const results = await Promise.all(
    CONNECTING.map((args) => pgStreams([...args, ...more], options)),
  );
  for (const result of results) assertRefused(result, pattern);
  return results;
}

test("every command has help, which fits a terminal", async () => {
  const overview = await pgStreams(["--help"]);
  assert.deepEqual(overview.out.match(/(?<=^ {2})\w+/gm).sort(), COMMANDS.toSorted());
  for (const command of COMMANDS) {
    const { status, out, err } = await pgStreams([command, "--help"]);
    assert.deepEqual([status, err], [0, ""]);
    assert.ok(out.startsWith(`Usage: pg_streams ${command} `));
    assert.doesNotMatch(out, /^.{81}/m);
  }
  assert.match((await pgStreams(["help", "tail"])).out, /^Usage: pg_streams tail/);
  assert.match((await pgStreams(["--version"])).out, /^pg_streams \d+\.\d+\.\d+\n$/);
});

test("a mistake on the command line gets one line", async () => {
  for (const [args, pattern] of [
    [[], /a command is missing/],
    [["tale\x1b"], /there is no command "tale\\u001b"/],
    [["-d", "app", "tail"], /options go after the command/],
    [["tail"], /is missing/],
    [["append"], /is missing/],
    [["append", "s", "file.txt"], /unexpected argument "file.txt"/],
    [["append", "s", "--close=yes"], /--close takes no value/],
    [["tail", "s", "-n"], /--lines needs a value/],
    [["tail", "s", "-n", "ten"], /--lines takes a whole number/],
    [["tail", "s", "-n", "9223372036854775808"], /--lines takes a whole number/],
    [["tail", "s", "--prefix", "s"], /not both/],
    [["tail", "-z"], /there is no option -z/],
    ...COMMANDS.map((command) => [[command, "--bogus=1"], /there is no option --bogus;/]),
  ]) {
    assertRefused(await pgStreams(args), pattern);
  }
});

test("a database that cannot be reached, or a refused login, gets one line", async () => {
  await assertAllRefuse({}, /No such file or directory Is the server running/);
  await assertAllRefuse({ config: { ...config, user: "nobody" } }, /"nobody" does not exist/);

  const locked = await server.role("", "read");
  const rules = `${server.data}/pg_hba.conf`;
  writeFileSync(rules, `local all ${locked.user} scram-sha-256\n${readFileSync(rules)}`);
  await server.control("reload");
  await eventually(() => server.session(locked).then(() => false, Boolean));
  await assertAllRefuse({ config: locked }, /no password supplied/);
  await assertAllRefuse({ config: { ...locked, password: "x" } }, /authentication failed/);
});

test("a password in a malformed URL is not shown", async () => {
  const url = "postgresql://me:hunter%2@/app";
  for (const { err } of await assertAllRefuse({}, /not a valid connection string/, ["-d", url])) {
    assert.doesNotMatch(err, /hunter/);
  }
});

test("a missing or outdated extension gets one line, with the remedy", async () => {
  const database = await server.database("SELECT");
  await assertAllRefuse({ config: database }, /not installed .* run CREATE EXTENSION streams/);
  await (await server.session(database)).query("CREATE EXTENSION streams VERSION '0.2.0'");
  await assertAllRefuse({ config: database }, /version 0.2.0 .* ALTER EXTENSION streams UPDATE/);
});

test("the extension may be in any schema, of a database given in any of libpq's ways", async () => {
  const schema = `"it's %s ""odd"""`;
  const { host, port, database } = await server.database(
    `CREATE SCHEMA ${schema}; CREATE EXTENSION streams SCHEMA ${schema}`,
  );
  for (const target of [
    ["-h", host, "-p", port, "-U", "postgres", "-d", database],
    [`--dbname=postgresql://postgres@${encodeURIComponent(host)}:${port}/${database}`],
    ["--dbname", `host=${host} port=${port} user=postgres dbname=${database}`],
  ]) {
    const stream = unique();
    assert.equal((await pgStreams(["status", ...target])).status, 0);
    await pgStreams(["append", stream, "--close", ...target], { input: "a" });
    assert.deepEqual(await pgStreams(["tail", "-f", stream, ...target]), {
      status: 0,
      out: "a\n",
      err: "",
    });
  }
});

test("output that cannot be written is an error", async () => {
  await server.append("full", "a");
  const through = ["sh", "-c", 'exec "$@" >/dev/full', "sh"];
  assertRefused(await pgStreams(["tail", "full"], { config, through }), /No space left/);
});
