/*
 * Sends prompts, and keeps the answer on show the one that the address names.
 * Sending loads no new page, so the focus stays and there is no load to interrupt.
 */
import { AnswerView } from "./answer.mjs";
import { element, failureText, post } from "./controls.mjs";
import { promptProblem } from "./prompt.mjs";

const input = /** @type {HTMLInputElement} */ (element("prompt"));
const send = element("send");

/** @type {AnswerView | undefined} */
let view;
/** A prompt keeps its id until it is accepted, so sending it again cannot start it twice. */
let asked = { id: "", prompt: "" };

function showAddressedAnswer() {
  const id = new URLSearchParams(location.search).get("answer");
  if (element("session").contains(document.activeElement)) send.focus();
  view?.close();
  view = id === null ? undefined : new AnswerView(id);
  element("intro").hidden = id !== null;
}

/** The text stays below the prompt until the user edits or sends it. @param {string} text */
function showSendError(text) {
  // Setting the same text again would have a screen reader repeat it.
  if (element("send-error").textContent !== text) element("send-error").textContent = text;
}

async function sendPrompt() {
  const prompt = input.value;
  const problem = promptProblem(prompt);
  showSendError(problem);
  if (problem) return;
  if (prompt !== asked.prompt) asked = { id: crypto.randomUUID(), prompt };
  try {
    await post(send, "/answers", asked);
  } catch (error) {
    return showSendError(failureText("Send failed.", error));
  }
  history.pushState(null, "", `/?answer=${asked.id}`);
  asked = { id: "", prompt: "" };
  if (input.value === prompt) input.value = "";
  // While the field has the focus, a keyboard on the screen covers the answer.
  if (matchMedia("(pointer: coarse)").matches) send.focus();
  showAddressedAnswer();
}

element("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!send.ariaBusy) sendPrompt();
});
// Enter held down sends once.
element("ask").addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});
input.addEventListener("input", () => {
  showSendError(input.value.trim() && promptProblem(input.value));
});
for (const button of element("actions").querySelectorAll("button")) {
  button.addEventListener("click", () => view?.act(button));
}
addEventListener("popstate", showAddressedAnswer);
// A page that comes back from the browser's cache has lost its connection.
addEventListener("pageshow", ({ persisted }) => persisted && showAddressedAnswer());
showAddressedAnswer();
