/*
 * Drives web/run in a browser.  With SCREENSHOTS=FOLDER it also takes the pictures
 * for the docs.
 */
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { after, afterEach, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { EventSource } from "eventsource";
import { boxOf, launch, PHONE, PHONE_SIDEWAYS, paste, press, shows, textOf } from "./browser.mjs";
import { eventually, startDemo, startProxy } from "./demo.mjs";
import { assertNothingLost, FROM_NOW_CASES } from "./from-now.mjs";

// The answer quotes the prompt, so this one runs for minutes.
const LONG_PROMPT = "a ".repeat(1000);

let demo, url, browser, wholeAnswer;
const pages = [];
const pageErrors = [];

before(async () => {
  demo = await startDemo();
  url = demo.url;
  browser = await launch();
  wholeAnswer = await ask("Why keep tokens in Postgres?"); // runs beside the other tests
  pages.pop();
});

afterEach(async () => {
  for (const page of pages.splice(0)) await page.close();
  assert.deepEqual(pageErrors.splice(0), []);
});

after(async () => {
  demo?.child.kill();
  await browser?.close();
  await demo?.database.end();
});

const status = (page, name) => shows(page, "#status", name);
const shown = (page) => textOf(page, "#answer");
const streamOf = (page) => textOf(page, "#stream");
const addressOf = (page) => page.evaluate(() => location.href);
const idOf = async (page) => new URL(await addressOf(page)).searchParams.get("answer");
const promptOf = (page) => page.$eval("#prompt", (field) => field.value);
const focusOf = (page) =>
  page.evaluate(() => document.activeElement.id || document.activeElement.value);
const post = (path, body, headers) => fetch(url + path, { method: "POST", body, headers });
const query = (sql, ...values) => demo.database.query(sql, values);
const countAnswers = async () => (await query("SELECT * FROM stream_list()")).rowCount;

function adopt(page) {
  pages.push(page.on("pageerror", (error) => pageErrors.push(error)));
  return page;
}

async function open(address, viewport) {
  const page = adopt(await browser.newPage());
  if (viewport) await page.setViewport(viewport);
  await page.goto(address);
  return page;
}

async function grows(page, beyond) {
  const length = beyond ?? (await shown(page)).length;
  await eventually(async () => (await shown(page)).length > length, "the answer grows");
}

async function send(page, prompt) {
  await paste(page, "#prompt", prompt);
  await press(page, "Send");
}

async function ask(prompt, address = url, viewport = undefined) {
  const page = await open(address, viewport);
  await send(page, prompt);
  await grows(page, 0);
  return page;
}

/** The page ends with this status, and shows just what the stream holds. */
async function assertEnds(page, expected) {
  await status(page, expected);
  const { rows } = await query("SELECT * FROM stream_read($1)", await streamOf(page));
  assert.equal(rows.at(-1).end_status, expected);
  assert.equal(await shown(page), rows.map((row) => row.data).join(""));
  assert.equal(await page.$eval("[value=stop]", (button) => button.ariaDisabled), "true");
}

async function stop(page, ...others) {
  await press(page, "Stop");
  for (const tab of [page, ...others]) await assertEnds(tab, "cancelled");
}

/** The error is on show right below what caused it. */
async function assertErrorBelow(page, cause, error, text) {
  await shows(page, error, text);
  const gap = (await boxOf(page, error)).top - (await boxOf(page, cause)).bottom;
  assert.ok(gap >= 0 && gap < 20, `${error} is ${gap} px below ${cause}`);
}

test("a reload resumes the answer", async () => {
  const page = await ask(LONG_PROMPT);
  const before = await shown(page);
  await page.reload();
  await grows(page, before.length);
  await grows(page);
  await stop(page);
});

test("a dropped connection resumes at Last-Event-ID", async () => {
  const page = await ask(LONG_PROMPT);
  await press(page, "Drop connection");
  await eventually(async () =>
    /Resumed at Last-Event-ID: \d+:[1-9]/.test(await textOf(page, "#connections")),
  );
  await grows(page);
  await stop(page);
});

test("a second tab follows along, and its Stop ends both and the producer", async () => {
  const first = await ask(LONG_PROMPT);
  const known = await browser.pages();
  await press(first, "second tab");
  const second = adopt(
    await eventually(async () => (await browser.pages()).find((page) => !known.includes(page))),
  );
  await second.waitForSelector("#answer");
  await grows(second, (await shown(first)).length);

  const sql = "SELECT pid FROM pg_stat_activity WHERE application_name = $1";
  const name = await streamOf(first);
  assert.ok((await query(sql, name)).rowCount > 0);
  await stop(second, first);
  await eventually(async () => (await query(sql, name)).rowCount === 0, "the producer has ended");
});

test("a killed producer shows at once, in any tab, and then as abandoned", async () => {
  const page = await ask(LONG_PROMPT);
  const other = await open(await addressOf(page));
  // An open append keeps the stream from timing out until the test has looked.
  const holder = await demo.database.connect();
  try {
    await holder.query("BEGIN");
    await holder.query("SELECT stream_append($1, 'held')", [await streamOf(page)]);
    await press(page, "Kill producer");
    for (const tab of [page, other]) await status(tab, "killed");
  } finally {
    await holder.query("ROLLBACK");
    holder.release();
  }
  for (const tab of [page, other]) await assertEnds(tab, "abandoned");
});

test("markup in a prompt stays text, and Hebrew runs from the right", async () => {
  const prompt = `שלום עולם <b>bold</b> <img src=x> &amp; "it's" \\n é😀`;
  const page = await open(url);
  const directionOf = (selector) =>
    page.$eval(selector, (node) => getComputedStyle(node).direction);
  await paste(page, "#prompt", prompt);
  assert.equal(await directionOf("#prompt"), "rtl");
  await press(page, "Send");
  await shows(page, "#entries td:dir(rtl)", "עולם");
  await shows(page, "#answer", prompt);
  assert.equal(await textOf(page, "#question"), prompt);
  assert.equal(await directionOf("#question"), "rtl");
  assert.equal(await page.$("main b, main img"), null);
  await stop(page);
});

test("a deleted answer says so, also after a reload", async () => {
  const page = await ask(LONG_PROMPT);
  await query("SELECT stream_delete($1)", await streamOf(page));
  await status(page, "gone");
  await page.reload();
  await shows(page, "#load-error", "no such answer");
});

test("a double click on Send, Enter held down or a repeated request starts one answer", async () => {
  const before = await countAnswers();
  const [clicked, held] = [await open(url), await open(url)];
  await paste(clicked, "#prompt", LONG_PROMPT);
  await press(clicked, "Send", { count: 2 });
  await paste(held, "#prompt", LONG_PROMPT);
  await eventually(async () => {
    await held.keyboard.down("Enter");
    return (await shown(held)).length > 20;
  });
  await held.keyboard.up("Enter");
  assert.equal(await textOf(held, "#send-error"), "");
  const body = JSON.stringify({ id: crypto.randomUUID(), prompt: LONG_PROMPT });
  const [first, second] = await Promise.all([post("answers", body), post("answers", body)]);
  assert.deepEqual([first.status, second.status], [200, 200]);
  await post(`answers/${JSON.parse(body).id}/stop`);
  for (const page of [clicked, held]) await stop(page);
  assert.equal(await countAnswers(), before + 3);
});

test("a prompt over the limit is kept whole, and refused with its length", async () => {
  const before = await countAnswers();
  const page = await open(url);
  await send(page, " ");
  await assertErrorBelow(page, "#prompt", "#send-error", "Type a prompt first.");
  await paste(page, "#prompt", "😀".repeat(2001));
  await shows(page, "#send-error", "2,001 characters, and the limit is 2,000");
  await page.keyboard.press("Enter");
  assert.equal(await promptOf(page), "😀".repeat(2001));
  await page.keyboard.press("Backspace");
  assert.equal(await textOf(page, "#send-error"), "");
  await page.keyboard.press("Enter");
  await shows(page, "#answer", "😀".repeat(2000));
  await stop(page);
  assert.equal(await countAnswers(), before + 1);
});

test("the focus stays after Send and Stop, and Back shows the earlier answer", async () => {
  const page = await ask(LONG_PROMPT);
  assert.equal(await focusOf(page), "send");
  const first = await idOf(page);
  await paste(page, "#prompt", LONG_PROMPT);
  await page.keyboard.press("Enter");
  await eventually(async () => (await idOf(page)) !== first, "the same prompt starts anew");
  await grows(page, 0);
  assert.deepEqual([await focusOf(page), await promptOf(page)], ["prompt", ""]);

  // The first answer is still running, and none of its words get into the second.
  await page.focus("[value=stop]");
  await page.keyboard.press("Enter");
  await assertEnds(page, "cancelled");
  await setTimeout(100);
  assert.equal(await focusOf(page), "stop");

  await page.evaluate(() => history.back());
  await shows(page, "#stream", first);
  await stop(page);
  await page.evaluate(() => history.back());
  await shows(page, "#intro", "Send a prompt");
});

test("after an interrupted load the answer goes on, and Send works", async () => {
  const page = await ask(LONG_PROMPT);
  const first = await idOf(page);
  // This is the browser's own Stop button, or Escape.
  await page.evaluate(() => window.stop());
  await grows(page, (await shown(page)).length + 10);
  await stop(page);
  await send(page, LONG_PROMPT);
  await eventually(async () => (await idOf(page)) !== first);
  await stop(page);
});

test("Send works on a page whose script never arrived", async () => {
  const page = adopt(await browser.newPage());
  let blocked = 0;
  await page.setRequestInterception(true);
  page.on("request", (request) => {
    if (request.url().endsWith("/page.mjs") && blocked++ === 0) request.abort();
    else request.continue();
  });
  await page.goto(url);
  await Promise.all([page.waitForNavigation(), send(page, LONG_PROMPT)]);
  assert.equal(blocked, 2);
  await stop(page);
});

for (const [name, viewport] of Object.entries({ upright: PHONE, sideways: PHONE_SIDEWAYS })) {
  test(`on a phone held ${name} the newest word is in view, and Stop stays put`, async () => {
    // Long words fill the screen soon.
    const page = await ask(`${"where".repeat(20)} `.repeat(19), url, viewport);
    const place = await boxOf(page, "[value=stop]");
    await grows(page, 1200);
    const { bottom, top } = await boxOf(page, "#conversation");
    assert.ok(bottom <= viewport.height && bottom - top > viewport.height / 3, `${top} ${bottom}`);
    assert.ok(Math.abs((await boxOf(page, "#answer")).bottom - bottom) < 2);
    assert.deepEqual(await boxOf(page, "[value=stop]"), place);

    // Someone who scrolls back to read is left there.
    await page.$eval("#conversation", (node) => node.scrollBy(0, -100));
    await grows(page);
    const reading = await boxOf(page, "#answer");
    await eventually(async () => (await boxOf(page, "#answer")).height > reading.height + 20);
    assert.ok(Math.abs((await boxOf(page, "#answer")).top - reading.top) < 2);

    for (const selector of ["#stream", "#conversation", "html"]) {
      assert.ok(await page.$eval(selector, (node) => node.scrollWidth <= node.clientWidth));
    }
    const tooSmall = await page.$$eval("button, a, input", (nodes) =>
      nodes.filter((node) => Math.min(node.offsetWidth, node.offsetHeight) < 44).map(String),
    );
    assert.deepEqual(tooSmall, []);
    await page.mouse.click(place.x + place.width / 2, place.y + place.height / 2);
    await assertEnds(page, "cancelled");
  });
}

test("with eight tabs open all follow along, and Stop works", async () => {
  const tabs = [await ask(LONG_PROMPT)];
  while (tabs.length < 8) tabs.push(await open(await addressOf(tabs[0])));
  for (const tab of tabs) await grows(tab);
  await shows(tabs.at(-1), "#connections", "Taking turns");
  await stop(...tabs);
});

test("a damaged link says so, and an unknown path leads to the demo", async () => {
  const id = await idOf(wholeAnswer);
  const page = await open(url);
  for (const damaged of [id.slice(0, 20), `${id}).`, "", "..", "%00%"]) {
    await page.goto(`${url}?answer=${damaged}`);
    await shows(page, "#load-error", "This link is damaged");
  }
  for (const [path, text] of [
    ["answers/none", "There is no such answer"],
    ["no/such/page", "There is no page at this address."],
  ]) {
    assert.equal((await page.goto(url + path)).status(), 404);
    await shows(page, "main", text);
  }
  await Promise.all([page.waitForNavigation(), press(page, "Go to the demo")]);
  await shows(page, "#intro", "Send a prompt");
});

test("behind nginx words arrive one by one, and the page comes back after it", async (t) => {
  const nginx = await startProxy(t, demo);
  const page = await ask(LONG_PROMPT, nginx.address);
  // Buffering would let them through some hundred at a time.
  const steps = [];
  for (let n = 0; n < 10; n++) {
    const before = (await shown(page)).length;
    await grows(page, before);
    steps.push((await shown(page)).length - before);
  }
  assert.ok(Math.min(...steps) < 20, `${steps}`);
  nginx.kill();
  await status(page, "disconnected");
  await press(page, "Stop");
  await send(page, "Anyone there?");
  await shows(page, "#send-error", "Send failed.");
  await nginx.start();
  await status(page, "streaming");
  await grows(page);

  // Neither failure is undone by the server's return, so both are still on show.
  const why = "The server did not answer. Try again.";
  await assertErrorBelow(page, "#actions", "#action-error", `Stop was not confirmed. ${why}`);
  await assertErrorBelow(page, "#prompt", "#send-error", `Send failed. ${why}`);
  assert.equal(await promptOf(page), "Anyone there?");
  await stop(page);
  assert.equal(await textOf(page, "#action-error"), "");
  await press(page, "Send");
  await shows(page, "#question", "Anyone there?");
  assert.equal(await textOf(page, "#send-error"), "");
  await stop(page);
});

const cardsOf = (page) =>
  page.$$eval("#cards section", (cards) =>
    cards.map((card) => ({ ...card.dataset, text: card.querySelector(".words").textContent })),
  );

/** Wait until the board has so many cards, and each that is running has grown. */
async function allGrow(page, count) {
  const before = await eventually(async () => {
    const cards = await cardsOf(page);
    return cards.length === count && cards;
  });
  const hasGrown = ({ status, text }, n) => status !== "streaming" || text !== before[n].text;
  await eventually(async () => (await cardsOf(page)).every(hasGrown), "all answers grow");
}

/** Every card has ended, and shows just what its stream holds.  Gives their statuses. */
async function assertCardsEnd(page) {
  await eventually(async () => (await cardsOf(page)).every((card) => card.status !== "streaming"));
  const cards = await cardsOf(page);
  for (const { stream, status, text } of cards) {
    const { rows } = await query("SELECT * FROM stream_read($1)", stream);
    assert.deepEqual([status, text], [rows.at(-1).end_status, rows.map((r) => r.data).join("")]);
  }
  return cards.map((card) => card.status);
}

async function stopCard(page, n) {
  await page.bringToFront();
  await page.click(`#cards section:nth-child(${n}) button`);
  await shows(page, `#cards section:nth-child(${n}) .status`, "cancelled");
}

test("the board shows eight answers over one connection, and Stop ends one of them", async () => {
  const page = await open(url);
  const connections = [];
  page.on("request", (request) => request.url().includes("/events") && connections.push(request));
  await Promise.all([page.waitForNavigation(), press(page, "Several at once")]);
  for (let n = 1; n <= 8; n++) {
    await send(page, LONG_PROMPT);
    await eventually(async () => (await cardsOf(page)).length === n && !(await promptOf(page)));
  }
  await allGrow(page, 8);
  await stopCard(page, 7);
  await allGrow(page, 8);
  const running = (await cardsOf(page)).filter(({ status }) => status === "streaming");
  assert.equal(running.length, 7);
  for (const n of [1, 2, 3, 4, 5, 6, 8]) await stopCard(page, n);
  await assertCardsEnd(page);
  assert.equal(connections.length, 1);
});

test("the board loses and doubles no word through a drop and a reload, in any tab", async () => {
  const [page, another] = [await open(`${url}board.html`), await open(`${url}board.html`)];
  await press(page, "Start eight answers");
  await allGrow(page, 8);
  const second = await open(await addressOf(page));
  await shows(second, "#cards", "You asked");
  await press(page, "Drop connection");
  await shows(page, "#explanation", "resumed at Last-Event-ID");
  await second.reload();
  await shows(second, "#cards section:nth-child(8)", "You asked");
  for (const tab of [page, second]) {
    assert.deepEqual(await assertCardsEnd(tab), Array(8).fill("done"));
  }
  assert.deepEqual(await cardsOf(second), await cardsOf(page));
  assert.deepEqual(await cardsOf(another), []);
});

test("on a phone the board fits, keeps markup as text, and tells of a deleted answer", async () => {
  const page = await open(`${url}board.html`, PHONE);
  const prompt = `<b>bold</b> <img src=x> ${"wide".repeat(30)} ${"a ".repeat(500)}`;
  await send(page, prompt);
  await shows(page, ".words", prompt.slice(0, 150));
  assert.equal(await page.$("main b, main img"), null);
  for (const selector of [".scroller", "html"]) {
    assert.ok(await page.$eval(selector, (node) => node.scrollWidth <= node.clientWidth));
  }
  await query("SELECT stream_delete($1)", (await cardsOf(page))[0].stream);
  await shows(page, ".status", "gone");
  await page.reload();
  await status(page, "connected");
  await send(page, LONG_PROMPT);
  await allGrow(page, 1);
  await stopCard(page, 1);

  await page.goto(`${url}board.html?board=..`);
  await shows(page, "#load-error", "This link is damaged");
  assert.equal((await fetch(`${url}boards/%20/events`)).status, 404);
  assert.equal((await post(`boards/${crypto.randomUUID()}/answers/none/stop`)).status, 404);
});

test("bad requests are refused", async () => {
  const prompts = ["", " ", 7, "a\0b", "\ud800", "x".repeat(2001)];
  for (const body of ["", "{", "null", ...prompts.map((prompt) => JSON.stringify({ prompt }))]) {
    assert.equal((await post("answers", body)).status, 400, body);
  }
  assert.equal((await post("answers", " ".repeat(40_000))).status, 413);
  assert.equal((await post("answers", '{"prompt": "a"}', { origin: "null" })).status, 403);
  assert.equal((await post("answers/none/kill")).status, 409);
  assert.equal((await fetch(`${url}server.mjs`)).status, 404);
  const quoted = await post("answers", "[<b>]", { accept: "text/html" });
  assert.match(await quoted.text(), /<p>.*&lt;b&gt;/);
  const headers = { "last-event-id": "-1" };
  const events = await fetch(`${url}answers/${await idOf(wholeAnswer)}/events`, { headers });
  assert.equal(events.status, 400);
});

/** This also runs in the browser, as text, so it names nothing outside itself. */
function collectEvents(source) {
  const received = { start: [], message: [] };
  for (const type in received) {
    source.addEventListener(type, ({ data }) => received[type].push(JSON.parse(data)));
  }
  return received;
}

for (const [name, setting] of Object.entries(FROM_NOW_CASES)) {
  test(`the browser loses nothing from "now" if cut before the first entry: ${name}`, (t) =>
    assertNothingLost(t, demo, setting, async (address) => {
      const page = await open(address);
      await page.evaluate(`window.received = (${collectEvents})(new EventSource("events"))`);
      return () => page.evaluate(() => window.received);
    }));

  test(`nor does npm's eventsource: ${name}`, (t) =>
    assertNothingLost(t, demo, setting, (address) => {
      const source = new EventSource(`${address}events`);
      t.after(() => source.close());
      const received = collectEvents(source);
      return () => received;
    }));
}

test("an answer left alone ends as done, labelled as simulated", async () => {
  await assertEnds(wholeAnswer, "done");
  assert.match(await shown(wholeAnswer), /^You asked: “.Why keep.*every reader is told\.$/s);
  await shows(wholeAnswer, "header", "Simulated tokens, no model");
});

test("with the database down the page says so, and goes on after its restart", async (t) => {
  const { address } = await startProxy(t, demo);
  const page = await ask(LONG_PROMPT, address);
  const fresh = await open(address);
  await demo.control("stop", "-m", "immediate");
  const late = await open(await addressOf(page));
  await send(fresh, "Anyone there?");
  await press(page, "Stop");
  await shows(page, "[aria-busy]", "Stop");
  await status(page, "paused");
  const why = "The database did not answer.";
  await shows(page, "#action-error", why);
  await shows(fresh, "#send-error", why);
  await shows(late, "#load-error", `${why} This page keeps trying.`);
  await demo.control("start");
  await grows(page);
  for (const tab of [page, late]) await status(tab, "streaming");
  assert.equal(await textOf(late, "#load-error"), "");
  await shows(fresh, "#send-error", why);
  await stop(late, page);
  assert.equal(await textOf(page, "#action-error"), "");
});

if (process.env.SCREENSHOTS) {
  test("screenshot", async () => {
    const page = await ask("What happens if I lose my connection halfway?");
    await grows(page, 250);
    await press(page, "Drop connection");
    await grows(page, 680);
    await page.mouse.move(0, 0);
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/demo-web.png` });
    assert.equal(await textOf(page, "#status"), "streaming");
  });

  test("screenshot of the board", async () => {
    const page = await open(`${url}board.html`);
    await press(page, "Start eight answers");
    await shows(page, "#cards section:nth-child(3)", "its own");
    await stopCard(page, 3);
    await press(page, "Drop connection");
    await shows(page, "#cards section:nth-child(8)", "one cursor");
    await page.mouse.move(0, 0);
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/demo-board.png` });
    assert.equal(await textOf(page, "#status"), "connected");
  });
}

test("ending the demo leaves nothing behind", async () => {
  demo.child.kill();
  await once(demo.child, "exit");
  assert.equal(existsSync(demo.folder), false);
  await assert.rejects(fetch(url));
});
