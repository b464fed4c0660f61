/*
 * Shows the answer named in the address.  Whatever comes from the server is
 * inserted as text, never as markup.
 */

const ENTRIES_SHOWN = 12;
const CONNECTIONS_SHOWN = 3;

/** @type {Record<string, string>} */
const EXPLANATIONS = {
  done: "The producer closed the stream.",
  cancelled: "Someone pressed Stop.",
  abandoned: "The producer fell silent, so Postgres closed the stream.",
  reconnecting: "The producer carries on meanwhile.",
  gone: "The stream was deleted.",
};

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const answerId = new URLSearchParams(location.search).get("answer");
const answerPath = `/answers/${encodeURIComponent(answerId ?? "")}`;

/** @param {string} path @param {object} [body] makes it a POST */
async function call(path, body) {
  const response = await fetch(path, body && { method: "POST", body: JSON.stringify(body) });
  const result = await response.json();
  if (!response.ok) throw new Error(result.error);
  return result;
}

/** @param {Error} error */
function showError(error) {
  element("error").textContent = error.message;
}

/** @param {string} status */
function showStatus(status) {
  document.body.dataset.status = status;
  element("status").textContent = status;
  element("explanation").textContent = EXPLANATIONS[status] ?? "";
  for (const button of element("actions").querySelectorAll("button")) {
    button.disabled = status !== "streaming" && status !== "reconnecting";
  }
}

/** @param {HTMLElement} list @param {HTMLElement} item @param {number} limit */
function appendRolling(list, item, limit) {
  list.append(item);
  if (list.children.length > limit) list.firstElementChild?.remove();
}

/** @param {{ seq: number, data: string | null, endStatus: string | null }} entry */
function showEntry({ seq, data, endStatus }) {
  element("answer").append(data ?? "");
  const row = document.createElement("tr");
  for (const cell of [String(seq), data === null ? "" : JSON.stringify(data), endStatus]) {
    row.insertCell().textContent = cell;
  }
  appendRolling(element("entries"), row, ENTRIES_SHOWN);
}

/** @param {string} after */
function showConnection(after) {
  const item = document.createElement("li");
  item.textContent = after === "0" ? "Read from the start" : `Resumed at Last-Event-ID: ${after}`;
  appendRolling(element("connections"), item, CONNECTIONS_SHOWN);
}

async function followAnswer() {
  const { stream, prompt } = await call(answerPath);
  element("stream").textContent = stream;
  element("question").textContent = prompt;
  element("second-tab").setAttribute("href", location.href);
  element("intro").hidden = true;
  element("session").hidden = false;

  const events = new EventSource(`${answerPath}/events`);
  /** Left open, an EventSource would reconnect for ever. @param {string} status */
  const finish = (status) => {
    events.close();
    showStatus(status);
  };
  events.addEventListener("start", ({ data }) => {
    showConnection(data);
    showStatus("streaming");
  });
  events.addEventListener("message", ({ data }) => {
    const entry = JSON.parse(data);
    showEntry(entry);
    if (entry.endStatus !== null) finish(entry.endStatus);
  });
  events.addEventListener("gone", () => finish("gone"));
  events.addEventListener("error", () => {
    showStatus(events.readyState === EventSource.CLOSED ? "disconnected" : "reconnecting");
  });
}

element("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const prompt = /** @type {HTMLInputElement} */ (element("prompt")).value;
  call("/answers", { prompt }).then(({ id }) => location.assign(`/?answer=${id}`), showError);
});
for (const button of element("actions").querySelectorAll("button")) {
  button.addEventListener("click", () =>
    call(`${answerPath}/${button.value}`, {}).catch(showError),
  );
}
if (answerId) followAnswer().catch(showError);
