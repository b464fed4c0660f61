/* What a prompt may be.  The page and the server both check it with this. */

const MAX_CHARACTERS = 2000;

/** Say why a prompt cannot be sent; "" if it can. @param {unknown} prompt */
export function promptProblem(prompt) {
  if (typeof prompt !== "string" || !prompt.trim()) return "Type a prompt first.";
  // Postgres text can hold neither NUL nor half a surrogate pair.
  if (/[\0\p{Surrogate}]/u.test(prompt)) return "The prompt has a NUL or a broken character.";
  const { length } = [...prompt];
  if (length <= MAX_CHARACTERS) return "";
  const [has, limit] = [length, MAX_CHARACTERS].map((count) => count.toLocaleString("en"));
  return `The prompt has ${has} characters, and the limit is ${limit}.`;
}
