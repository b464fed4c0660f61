/*
 * Shows one answer as it arrives, with its state and its buttons.  Whatever comes
 * from the server is inserted as text, never as markup.
 */
import { follow, sleep } from "./connection.mjs";
import { CallError, call, element, failureText, post } from "./controls.mjs";
import { isUuid } from "./prompt.mjs";

const ENTRIES_SHOWN = 12;
const CONNECTIONS_SHOWN = 3;
const SILENCE_MS = 1000;

/** @type {Record<string, string>} */
const EXPLANATIONS = {
  done: "The producer closed the stream.",
  cancelled: "Someone pressed Stop.",
  failed: "The producer gave up.",
  killed: "The producer is dead. Postgres will notice its silence in a few seconds.",
  abandoned: "The producer fell silent, so Postgres closed the stream.",
  gone: "The stream was deleted.",
  reconnecting: "This tab lost its connection.",
  paused: "The database does not answer, so nothing is written. This page keeps trying.",
  disconnected: "The server does not answer. This page keeps trying.",
};

/** @param {HTMLElement} list @param {HTMLElement} item @param {number} limit */
function appendRolling(list, item, limit) {
  list.append(item);
  if (list.children.length > limit) list.firstElementChild?.remove();
}

/** @param {string[]} cells */
function showEntry(...cells) {
  const row = document.createElement("tr");
  for (const textContent of cells) Object.assign(row.insertCell(), { textContent, dir: "auto" });
  appendRolling(element("entries"), row, ENTRIES_SHOWN);
}

/** A button that is really disabled would lose the focus. @param {boolean} enabled */
function enableButtons(enabled) {
  for (const button of element("actions").querySelectorAll("button")) {
    button.ariaDisabled = enabled ? null : "true";
  }
}

/** Owns the page's answer from its creation until close().  It is its own connection's listener. */
export class AnswerView {
  #path;
  /** Aborted when the answer ends or the view is closed.  Late replies then change nothing. */
  #over = new AbortController();
  #connected = false;
  #killed = false;
  #heardAt = Date.now();

  /** @param {string} id */
  constructor(id) {
    this.#path = `/answers/${id}`;
    if (isUuid(id)) this.#run();
    else this.#showLoadError("This link is damaged. Check that all of it was copied, or ask anew.");
  }

  /** Stop following, and empty the page for another answer. */
  close() {
    this.#over.abort();
    element("session").hidden = true;
    delete document.body.dataset.status;
    for (const id of ["answer", "entries", "connections", "load-error", "action-error"]) {
      element(id).replaceChildren();
    }
  }

  /**
   * Do what a button says.  A failure stays below the buttons until the next
   * press or the end of the answer.
   * @param {HTMLButtonElement} button
   */
  async act(button) {
    if (button.ariaDisabled || button.ariaBusy) return;
    element("action-error").textContent = "";
    try {
      await post(button, `${this.#path}/${button.value}`, {});
    } catch (error) {
      if (this.#over.signal.aborted) return;
      const what = `${button.textContent} was not confirmed.`;
      element("action-error").textContent = failureText(what, error);
      return;
    }
    if (button.value === "kill") {
      this.#killed = true;
      this.#showProgress();
    }
  }

  /** @param {string} after @param {boolean} lasting */
  opened(after, lasting) {
    const item = document.createElement("li");
    item.textContent = after.endsWith(":0")
      ? "Read from the start"
      : `Resumed at Last-Event-ID: ${after}`;
    if (!lasting) item.textContent = "Taking turns with other tabs";
    if (item.textContent !== element("connections").lastChild?.textContent) {
      appendRolling(element("connections"), item, CONNECTIONS_SHOWN);
    }
    this.#connected = true;
  }

  /** @param {string} type @param {string} id @param {string} value */
  received(type, id, value) {
    const [, seq] = id.split(":");
    this.#heardAt = Date.now();
    if (type === "message") {
      element("answer").append(value);
      showEntry(seq, JSON.stringify(value), "");
      this.#showProgress();
    } else {
      if (type === "end") showEntry(seq, "", value);
      this.#finish(type === "end" ? value : "gone");
    }
  }

  broke() {
    this.#connected = false;
    if (document.body.dataset.status === "streaming") this.#showProgress();
  }

  async #run() {
    const { signal } = this.#over;
    const info = await this.#load();
    if (!info || signal.aborted) return;
    this.#killed = info.killed;
    this.#showLoadError("");
    this.#showStatus("connecting");
    enableButtons(true);
    element("stream").textContent = info.stream;
    element("question").textContent = info.metadata?.prompt;
    element("second-tab").setAttribute("href", location.href);
    element("session").hidden = false;
    element("conversation").scrollTop = 0;

    follow(`${this.#path}/events`, `${info.streamId}:0`, this, signal);
    while (!signal.aborted) {
      if (Date.now() - this.#heardAt > SILENCE_MS) await this.#checkSilence();
      await sleep(SILENCE_MS / 2);
    }
  }

  /** Ask about the answer until the server and the database reply.  Nothing if they refuse. */
  async #load() {
    for (; !this.#over.signal.aborted; await sleep(SILENCE_MS)) {
      try {
        return await call(this.#path);
      } catch (error) {
        if (!(error instanceof CallError)) throw error;
        this.#showLoadError(error.message + (error.outage ? " This page keeps trying." : ""));
        if (!error.outage) return;
      }
    }
  }

  /** Silence can be the producer's, the server's or the database's.  Find out whose. */
  async #checkSilence() {
    try {
      const { killed } = await call(this.#path);
      this.#killed ||= killed;
      this.#showProgress();
    } catch (error) {
      const { status } = /** @type {CallError} */ (error);
      if (status === 404) this.#finish("gone");
      else if (Date.now() - this.#heardAt > SILENCE_MS)
        this.#showStatus(status === 503 ? "paused" : "disconnected");
    }
  }

  /** @param {string} text */
  #showLoadError(text) {
    if (this.#over.signal.aborted || element("load-error").textContent === text) return;
    element("load-error").textContent = text;
  }

  /** Show the state of an answer that is open, and whose server is there. */
  #showProgress() {
    if (this.#killed) this.#showStatus("killed");
    else this.#showStatus(this.#connected ? "streaming" : "reconnecting");
  }

  /** @param {string} status */
  #showStatus(status) {
    if (this.#over.signal.aborted || document.body.dataset.status === status) return;
    document.body.dataset.status = status;
    element("status").textContent = status;
    element("explanation").textContent = EXPLANATIONS[status] ?? "";
  }

  /** @param {string} status */
  #finish(status) {
    if (this.#over.signal.aborted) return;
    this.#showStatus(status);
    this.#over.abort();
    enableButtons(false);
    element("action-error").textContent = "";
  }
}
