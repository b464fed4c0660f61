/*
 * The board: several answers over one connection.  A board is the prefix "board/<id>/"
 * of one feed, and each of its answers is a stream under that prefix.
 */
import express from "express";
import { HttpError, promptOf, readBody } from "./http.mjs";
import { BOARD_REPLY, model } from "./model.mjs";
import { isUuid } from "./public/prompt.mjs";

const MAX_RUNNING = 48;

/** @param {string} board */
function prefixOf(board) {
  if (!isUuid(board)) throw new HttpError(404, "There is no such board.");
  return `board/${board}/`;
}

/** @param {import("pg-streams").Streams} streams */
export async function boards(streams) {
  const router = express.Router();
  let running = 0;

  /** Resolves once the stream exists, while the answer goes on. @param {string} stream @param {string} prompt */
  const startAnswer = (stream, prompt) =>
    new Promise((resolve, reject) => {
      running++;
      streams
        .produce(stream, { ttl: "1 hour", idleTimeout: "30 s" }, async (out) => {
          resolve(undefined);
          for await (const token of model(prompt, out.signal, BOARD_REPLY)) await out.write(token);
        })
        .then(resolve, reject)
        .finally(() => running--);
    });

  await streams.createFeed("board/");

  router.get("/boards/:board/events", (req, res) => {
    const options = { lastEventId: String(req.query.after ?? ""), retryMs: 700 };
    return streams.sse({ prefix: prefixOf(req.params.board) }, req, res, options);
  });

  // The page chooses the id, so a request that is sent twice starts one answer.
  router.post("/boards/:board/answers", ...readBody, async (req, res) => {
    const { id, prompt } = promptOf(req.body);
    if (running >= MAX_RUNNING) throw new HttpError(429, "Too many answers are running.");
    await startAnswer(prefixOf(req.params.board) + id, prompt);
    res.json({ id });
  });

  router.post("/boards/:board/answers/:id/stop", async (req, res) => {
    const stream = prefixOf(req.params.board) + req.params.id;
    const info = await streams.info(stream);
    if (!info) throw new HttpError(404, "There is no such answer, or it has expired.");
    await streams.cancel(stream, { streamId: info.streamId });
    res.json({});
  });

  return router;
}
