/*
 * The demo's web server.  An answer lives in the stream "answer:<id>" and
 * nowhere else, so any number of these could serve it.  Connects by the PG*
 * variables, and listens on loopback at $PORT.
 */
import { fileURLToPath } from "node:url";
import express from "express";
import { Streams } from "pg-streams";
import { boards } from "./board.mjs";
import {
  HttpError,
  listen,
  notFound,
  ownPageOnly,
  promptOf,
  readBody,
  sendError,
  wantsPage,
} from "./http.mjs";
import { startProducer, trouble, wasKilled } from "./trouble.mjs";

// Someone is waiting for each call, so give up early and say so.
const streams = new Streams({}, { deadlineMs: 2000 });
const app = express();

/** @param {string} id */
async function findAnswer(id) {
  const info = await streams.info(`answer:${id}`);
  if (!info) throw new HttpError(404, "There is no such answer, or it has expired.");
  return { ...info, stream: `answer:${id}`, killed: wasKilled(`answer:${id}`) };
}

app.use(ownPageOnly, trouble, express.static(fileURLToPath(new URL("public", import.meta.url))));

// The page chooses the id, so a request that is sent twice starts one answer.
app.post("/answers", ...readBody, async (req, res) => {
  const { id, prompt } = promptOf(req.body);
  if (!(await streams.info(`answer:${id}`))) await startProducer(`answer:${id}`, prompt);
  if (wantsPage(req)) res.redirect(303, `/?answer=${id}`);
  else res.json({ id });
});

app.get("/answers/:id", async (req, res) => res.json(await findAnswer(req.params.id)));

app.get("/answers/:id/events", (req, res) => {
  const lastEventId = String(req.query.after ?? "");
  const options = { lastEventId, retryMs: 700, mustExist: true };
  return streams.sse(`answer:${req.params.id}`, req, res, options);
});

app.post("/answers/:id/stop", async (req, res) => {
  const { stream, streamId } = await findAnswer(req.params.id);
  await streams.cancel(stream, { streamId });
  res.json({});
});

listen(app.use(await boards(streams), notFound, sendError));
