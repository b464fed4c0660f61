/*
 * Drives web/run in headless Chromium: the one on PATH, or $CHROMIUM.
 * With SCREENSHOT=FILE it also takes the picture for the docs.
 */
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { after, afterEach, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import pg from "pg";
import { chromium } from "playwright-core";

// The answer quotes the prompt, so this one runs for minutes.
const LONG_PROMPT = "a ".repeat(1000);

let demo, url, socketFolder, database, browser, context, wholeAnswer;
const pageErrors = [];

before(async () => {
  demo = spawn(fileURLToPath(new URL("../web/run", import.meta.url)), {
    env: { ...process.env, PORT: "0" },
    stdio: ["ignore", "pipe", "inherit"],
  });
  let port;
  for await (const line of createInterface(demo.stdout)) {
    if (line.includes("psql")) [, socketFolder, port] = line.match(/-h (\S+) -p (\d+)/);
    url = line.match(/http:\S+/)?.[0];
    if (url) break;
  }
  assert.ok(url, "the demo did not start");
  database = new pg.Client({ host: socketFolder, port, user: "postgres", database: "postgres" });
  await database.on("error", () => {}).connect();

  const program = process.env.CHROMIUM ?? "chromium";
  browser = await chromium.launch({
    executablePath: `${execFileSync("which", [program])}`.trim(),
    // Nothing but the demo can be looked up.
    args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  context = await browser.newContext({ viewport: { width: 1120, height: 760 } });
  context.on("weberror", (error) => pageErrors.push(error.error()));
  wholeAnswer = await ask("Why keep tokens in Postgres?"); // runs beside the other tests
});

afterEach(() => assert.deepEqual(pageErrors.splice(0), []));

after(async () => {
  demo.kill();
  await browser?.close();
  await database?.end();
});

const status = (page, name) => page.locator(`body[data-status=${name}]`).waitFor();
const press = (page, name) => page.getByRole("button", { name }).click();
const shown = (page) => page.locator("#answer").textContent();
const streamOf = (page) => page.locator("#stream").textContent();
const post = (path, body, headers) => fetch(url + path, { method: "POST", body, headers });

async function grows(page, beyond) {
  const length = beyond ?? (await shown(page)).length;
  for (const deadline = Date.now() + 30_000; (await shown(page)).length <= length; ) {
    assert.ok(Date.now() < deadline, "the answer did not grow");
    await setTimeout(20);
  }
}

async function open(address) {
  const page = await context.newPage();
  await page.goto(address);
  return page;
}

async function ask(prompt) {
  const page = await open(url);
  await page.getByLabel("Prompt").fill(prompt);
  await press(page, "Send");
  await page.waitForURL(/answer=/);
  await grows(page, 0);
  return page;
}

/** The page ends with this status, and shows just what the stream holds. */
async function assertEnds(page, expected) {
  await status(page, expected);
  const { rows } = await database.query("SELECT * FROM stream_read($1)", [await streamOf(page)]);
  assert.equal(rows.at(-1).end_status, expected);
  assert.equal(await shown(page), rows.map((row) => row.data).join(""));
  assert.ok(await page.getByRole("button", { name: "Stop" }).isDisabled());
}

test("a reload resumes the answer", async () => {
  const page = await ask(LONG_PROMPT);
  const before = await shown(page);
  await page.reload();
  await grows(page, before.length);
  await grows(page);
  await press(page, "Stop");
  await assertEnds(page, "cancelled");
});

test("a dropped connection resumes at Last-Event-ID", async () => {
  const page = await ask(LONG_PROMPT);
  await press(page, "Drop connection");
  await page.getByText(/Resumed at Last-Event-ID: [1-9]/).waitFor();
  await grows(page);
  await press(page, "Stop");
  await assertEnds(page, "cancelled");
});

test("a second tab follows along, and its Stop ends both and the producer", async () => {
  const first = await ask(LONG_PROMPT);
  const opened = context.waitForEvent("page");
  await first.getByRole("link", { name: "second tab" }).click();
  const second = await opened;
  await grows(second, (await shown(first)).length);

  const sql = "SELECT pid FROM pg_stat_activity WHERE application_name = $1";
  const name = await streamOf(first);
  assert.equal((await database.query(sql, [name])).rowCount, 1);
  await press(second, "Stop");
  await assertEnds(first, "cancelled");
  await assertEnds(second, "cancelled");
  for (const deadline = Date.now() + 30_000; (await database.query(sql, [name])).rowCount; ) {
    assert.ok(Date.now() < deadline, "the producer is still running");
    await setTimeout(20);
  }
});

test("a killed producer shows as abandoned", async () => {
  const page = await ask(LONG_PROMPT);
  await press(page, "Kill producer");
  await assertEnds(page, "abandoned");
});

test("markup in a prompt stays text", async () => {
  const prompt = `<b>bold</b> <img src=x> &amp; "it's" \\n é😀`;
  const page = await ask(prompt);
  await page.locator("#answer", { hasText: prompt }).waitFor();
  assert.equal(await page.locator("#question").textContent(), prompt);
  assert.equal(await page.locator("main b, main img").count(), 0);
});

test("a deleted answer says so, also after a reload", async () => {
  const page = await ask(LONG_PROMPT);
  await database.query("SELECT stream_delete($1)", [await streamOf(page)]);
  await status(page, "gone");
  await page.reload();
  await page.getByRole("alert").getByText("no such answer").waitFor();
});

test("bad requests are refused", async () => {
  const prompts = ["", " ", 7, "a\0b", "\ud800", "x".repeat(2001)];
  for (const body of ["", "{", "null", ...prompts.map((prompt) => JSON.stringify({ prompt }))]) {
    assert.equal((await post("answers", body)).status, 400, body);
  }
  assert.equal((await post("answers", " ".repeat(20_000))).status, 413);
  assert.equal((await post("answers", '{"prompt": "a"}', { origin: "null" })).status, 403);
  assert.equal((await fetch(`${url}server.mjs`)).status, 404);
  const id = new URL(wholeAnswer.url()).searchParams.get("answer");
  const headers = { "last-event-id": "-1" };
  assert.equal((await fetch(`${url}answers/${id}/events`, { headers })).status, 400);
});

test("an answer left alone ends as done, labelled as simulated", async () => {
  await assertEnds(wholeAnswer, "done");
  assert.match(await shown(wholeAnswer), /^You asked: “Why keep.*every reader is told\.$/s);
  assert.ok(await wholeAnswer.getByText("Simulated tokens, no model").isVisible());
});

if (process.env.SCREENSHOT) {
  test("screenshot", async () => {
    const page = await ask("What happens if I lose my connection halfway?");
    await grows(page, 250);
    await press(page, "Drop connection");
    await grows(page, 680);
    await page.mouse.move(0, 0);
    await page.screenshot({ path: process.env.SCREENSHOT });
    assert.equal(await page.locator("#status").textContent(), "streaming");
  });
}

test("ending the demo leaves nothing behind", async () => {
  demo.kill();
  await once(demo, "exit");
  assert.equal(existsSync(socketFolder), false);
  await assert.rejects(fetch(url));
});
