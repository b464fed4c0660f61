/* The page for one answer.  It keeps the answer on show the one that the address names. */
import { AnswerView } from "./answer.mjs";
import { takePrompts } from "./ask.mjs";
import { element } from "./controls.mjs";

/** @type {AnswerView | undefined} */
let view;

function showAddressedAnswer() {
  const id = new URLSearchParams(location.search).get("answer");
  if (element("session").contains(document.activeElement)) element("send").focus();
  view?.close();
  view = id === null ? undefined : new AnswerView(id);
  element("intro").hidden = id !== null;
}

takePrompts("/answers", (id) => {
  history.pushState(null, "", `/?answer=${id}`);
  showAddressedAnswer();
});
for (const button of element("actions").querySelectorAll("button")) {
  button.addEventListener("click", () => view?.act(button));
}
addEventListener("popstate", showAddressedAnswer);
// A page that comes back from the browser's cache has lost its connection.
addEventListener("pageshow", ({ persisted }) => persisted && showAddressedAnswer());
showAddressedAnswer();
