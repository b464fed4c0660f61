import { setTimeout } from "node:timers/promises";

const REPLY = `No model is running here, so this reply is always the same. What is real is how it reaches you. \
Each word is committed to Postgres before anyone sees it. A notification wakes the web \
server, which reads the new entries and passes them on as Server-Sent Events.

So try to break it. Reload, and the words so far come back from the table while the rest keep \
arriving. Open a second tab, and it follows along. Drop the connection, and the browser asks for \
what came after the last number it saw.

Stop closes the stream, from any tab, and the producer finds out even if it is silent. \
Kill the producer, and nobody is left to say goodbye: after a few silent seconds Postgres closes \
the stream as abandoned, and every reader is told.`;

export const BOARD_REPLY = `This answer is a stream of its own, and so is each of its neighbours. A feed \
puts their words into one order, so one cursor and one connection follow them all.

A browser allows six connections to a site. With one for each answer, the seventh would starve, \
and Stop would have to wait in line. Here Stop goes through at once.

Reload or drop the connection, and every answer carries on with no word lost or doubled.`;

/**
 * Stands in for a language model: yields a prepared text, word by word.
 * @param {string} prompt @param {AbortSignal} signal
 */
export async function* model(prompt, signal, reply = REPLY) {
  // The isolates let a prompt that runs from the right keep its punctuation in place.
  const quoted = `“\u2068${prompt}\u2069”`;
  for (const token of `You asked: ${quoted}\n\n${reply}`.match(/\s*\S+/g) ?? []) {
    yield token;
    await setTimeout(50 + 100 * Math.random(), null, { signal });
  }
}
