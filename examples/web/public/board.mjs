/*
 * The page for several answers at once.  One EventSource follows the board's prefix, and
 * each message names its stream.  Whatever comes from the server is inserted as text.
 */
import { takePrompts } from "./ask.mjs";
import { follow } from "./connection.mjs";
import { element, failureText, post } from "./controls.mjs";
import { isUuid } from "./prompt.mjs";

const SAMPLES = [
  "Why one connection?",
  "What is a feed?",
  "Is a word ever lost?",
  "Who keeps the order?",
  "What does Stop do?",
  "Can I reload?",
  "Why more than six?",
  "Where is it stored?",
];

const board = new URLSearchParams(location.search).get("board") ?? crypto.randomUUID();
const path = `/boards/${board}`;
const following = new AbortController();
/** @type {Map<string, HTMLElement>} */
const cards = new Map();

/** @param {HTMLElement} card @param {string} selector */
const partOf = (card, selector) => /** @type {HTMLElement} */ (card.querySelector(selector));

/**
 * Do what a button says.  A failure stays on show until the next press.
 * @param {HTMLElement} button @param {() => Promise<unknown>} action
 */
function onPress(button, action) {
  button.addEventListener("click", async () => {
    if (button.ariaDisabled || button.ariaBusy) return;
    element("action-error").textContent = "";
    await action().catch((error) => {
      const what = `${button.textContent} was not confirmed.`;
      element("action-error").textContent = failureText(what, error);
    });
  });
}

/** @param {HTMLElement} card @param {string} status */
function showStatus(card, status) {
  card.dataset.status = status;
  partOf(card, ".status").textContent = status;
  // A button that is really disabled would lose the focus.
  partOf(card, "button").ariaDisabled = status === "streaming" ? null : "true";
}

/** @param {string} stream */
function addCard(stream) {
  const { content } = /** @type {HTMLTemplateElement} */ (element("card"));
  const card = /** @type {HTMLElement} */ (content.firstElementChild?.cloneNode(true));
  const stop = partOf(card, "button");
  cards.set(stream, card);
  card.dataset.stream = stream;
  card.ariaLabel = `Answer ${cards.size}`;
  partOf(card, "h2").textContent = `#${cards.size}`;
  onPress(stop, () => post(stop, `${path}/answers/${stream.split("/").at(-1)}/stop`, {}));
  showStatus(card, "streaming");
  element("intro").hidden = true;
  element("cards").append(card);
  return card;
}

/** @param {{ stream: string, data?: string, end?: string, deleted?: true, removed?: true }} row */
function showRow({ stream, data, end, deleted, removed }) {
  // An answer that expired before this page came leaves only its deletion.
  if (deleted && !cards.has(stream)) return;
  const card = cards.get(stream) ?? addCard(stream);
  if (data !== undefined) partOf(card, ".words").append(data);
  else if (deleted || removed) showStatus(card, "gone");
  else if (end) showStatus(card, end);
}

/** @param {string} status @param {string} explanation */
function showConnection(status, explanation) {
  if (element("explanation").textContent === explanation) return;
  document.body.dataset.status = status;
  element("status").textContent = status;
  element("explanation").textContent = explanation;
}

/** @type {import("./connection.mjs").Listener} */
const listener = {
  opened(after, lasting) {
    const start = after ? `resumed at Last-Event-ID: ${after}` : "read from the start";
    const how = lasting ? `One connection for all, ${start}` : "Taking turns with other tabs";
    showConnection("connected", how);
  },
  received(type, _id, value) {
    if (type === "message") return showRow(value);
    showConnection("gone", "The server cannot go on from where this tab was. Reload it.");
    following.abort();
  },
  broke: () => showConnection("reconnecting", "This tab lost its connection."),
};

function showBoard() {
  const [eight, drop] = [element("eight"), element("drop")];
  history.replaceState(null, "", `?board=${board}`);
  element("second-tab").setAttribute("href", location.href);
  takePrompts(`${path}/answers`);
  onPress(drop, () => post(drop, `${path}/drop`, {}));
  onPress(eight, async () => {
    for (const prompt of SAMPLES) await post(eight, `${path}/answers`, { prompt });
  });
  follow(`${path}/events`, "", listener, following.signal);
}

if (isUuid(board)) {
  showBoard();
} else {
  for (const id of ["ask", "controls", "intro"]) element(id).hidden = true;
  element("load-error").textContent = "This link is damaged. Check that all of it was copied.";
}
// A page that comes back from the browser's cache has lost its connection.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
