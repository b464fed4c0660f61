/* What a prompt and an id may be.  The pages and the server both check them with this. */

const MAX_CHARACTERS = 2000;

/** @param {string} id */
export const isUuid = (id) => /^[0-9a-f-]{36}$/.test(id);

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
