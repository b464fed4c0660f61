/* "pg_streams token", and the files that hold secrets. */
import { jwtVerify } from "jose";
import { assert, assertRefused, file, pgStreams, SECRET, test } from "./support.mjs";

const OTHER = "another secret, with spaces and é";
const token = (args, options) => pgStreams(["token", "--read", "a", ...args], options);

async function claimsOf({ status, out, err }, secret = SECRET) {
  assert.deepEqual([status, err], [0, ""]);
  return (await jwtVerify(out.trim(), Buffer.from(secret), { algorithms: ["HS256"] })).payload;
}

test("a JWT library accepts a token, which has the patterns given", async () => {
  const claims = await claimsOf(await token(['--read=é"\\/*', "--manage", "*"]));
  assert.deepEqual(claims.streams, { read: ["a", 'é"\\/*'], manage: ["*"] });
});

test("a lifetime is read as people type it, and is an hour by default", async () => {
  const lifetimes = { "30 s": 30, "30s": 30, " 2 Days ": 172800, "1h30m": 5400, "1.5 min": 90 };
  Object.assign(lifetimes, { "1 hour 30 minutes": 5400, "90000 ms": 90, "1\u00a0week": 604800 });
  const cases = Object.entries(lifetimes).map(([text, seconds]) => [["--expires", text], seconds]);
  for (const [args, seconds] of [...cases, [[], 3600]]) {
    const before = Date.now() / 1000;
    const { exp } = await claimsOf(await token(args));
    assert.ok(exp >= before + seconds && exp <= Date.now() / 1000 + seconds + 1, `${args}`);
  }
});

test("a lifetime without a unit, or out of range, is refused", async () => {
  for (const text of ["30", "", "soon", "-1 s", "0 s", "1,5 s", "1e3 s", "1 s later", "1001 y"]) {
    assertRefused(await token(["--expires", text]), /--expires takes a time with a unit/);
  }
});

test("a token that cannot be meant is refused, or warned of", async () => {
  assertRefused(await pgStreams(["token"]), /would allow nothing/);
  assertRefused(await token(["--append", ""]), /--append takes a name/);
  assertRefused(await token(["chat/2"]), /unexpected argument "chat\/2"/);
  assert.match((await token(["--read", "user/*/chat"])).err, /only a final \* is a wildcard/);
});

test("a secret has at least 32 bytes, and is the key as it stands", async () => {
  const withSecret = (text) => token([], { env: { PG_STREAMS_SECRET: text } });
  assertRefused(await withSecret(undefined), /there is no secret/);
  assertRefused(await withSecret(SECRET.slice(1)), /fewer than 32 bytes/);
  await claimsOf(await withSecret("é".repeat(16)), "é".repeat(16));
  await claimsOf(await withSecret(` ${SECRET}\n`), ` ${SECRET}\n`);
});

test("the first secret of a file signs, however the file was saved", async () => {
  const saved = [OTHER, `${OTHER}\n`, `\ufeff${OTHER}\r\n${SECRET}\r\n`, `${OTHER}\r${SECRET}\r`];
  for (const content of [...saved, `\n \t\n${OTHER}\n\n${SECRET}`]) {
    await claimsOf(await token(["--secret-file", file(content)]), OTHER);
  }
});

test("a file with a line that is no secret is refused, and the line is not shown", async () => {
  for (const [content, pattern] of [
    ["\n", /is empty/],
    [`${SECRET}\n${SECRET.slice(1)}`, /line 2 .* fewer than 32 bytes/],
    [`${SECRET} \n`, /line 1 .* ends with a space/],
    [`${SECRET}\n# rotated in January, by the book\n`, /line 2 .* comment/],
    [`PG_STREAMS_SECRET=${SECRET}\n`, /write the secret alone/],
    [Buffer.from(`\ufeff${SECRET}\r\n`, "utf16le"), /line 1 .* UTF-16/],
    [SECRET.repeat(129), /longer than 4096 bytes/],
    [`${SECRET}\n`.repeat(17), /more than 16 secrets/],
  ]) {
    const result = await token(["--secret-file", file(content)]);
    assertRefused(result, pattern);
    assert.ok(!result.err.includes(SECRET.slice(1)));
  }
  assertRefused(await token(["--secret-file", `${file("")}.none`]), /No such file/);
  assertRefused(await token(["--secret-file", "."]), /Is a directory/);
});
