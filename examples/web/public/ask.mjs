/* The form that sends prompts.  Sending loads no new page, so the focus stays. */
import { element, failureText, post } from "./controls.mjs";
import { promptProblem } from "./prompt.mjs";

const input = /** @type {HTMLInputElement} */ (element("prompt"));
const send = element("send");

/** A prompt keeps its id until it is accepted, so sending it again cannot start it twice. */
let asked = { id: "", prompt: "" };

/** The text stays below the prompt until the user edits or sends it. @param {string} text */
function showSendError(text) {
  // Setting the same text again would have a screen reader repeat it.
  if (element("send-error").textContent !== text) element("send-error").textContent = text;
}

/** @param {string} path @param {(id: string) => void} onAccepted */
async function sendPrompt(path, onAccepted) {
  const prompt = input.value;
  const problem = promptProblem(prompt);
  showSendError(problem);
  if (problem) return;
  if (prompt !== asked.prompt) asked = { id: crypto.randomUUID(), prompt };
  const { id } = asked;
  try {
    await post(send, path, asked);
  } catch (error) {
    return showSendError(failureText("Send failed.", error));
  }
  asked = { id: "", prompt: "" };
  if (input.value === prompt) input.value = "";
  // While the field has the focus, a keyboard on the screen covers the answer.
  if (matchMedia("(pointer: coarse)").matches) send.focus();
  onAccepted(id);
}

/** Post each prompt to this path. @param {string} path @param {(id: string) => void} onAccepted */
export function takePrompts(path, onAccepted = () => {}) {
  element("ask").addEventListener("submit", (event) => {
    event.preventDefault();
    if (!send.ariaBusy) sendPrompt(path, onAccepted);
  });
  // Enter held down sends once.
  element("ask").addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  input.addEventListener("input", () => {
    showSendError(input.value.trim() && promptProblem(input.value));
  });
}
