/* The two buttons that cause trouble on purpose, and what they need to know. */
import { fork } from "node:child_process";
import express from "express";
import pg from "pg";
import { HttpError } from "./http.mjs";

const MAX_PRODUCERS = 8;
/** Longer than the idle_timeout, after which the stream itself says what happened. */
const KILL_REMEMBERED_MS = 60_000;

const pool = new pg.Pool({ max: 1 }).on("error", () => {});
/** @type {Map<string, { child: ReturnType<typeof fork>, started: Promise<unknown> }>} */
const producers = new Map();
/** @type {Map<import("express").Response, string>} */
const viewers = new Map();
/** @type {Set<string>} */
const killed = new Set();

/** Whether this stream's producer was killed just now. @param {string} stream */
export const wasKilled = (stream) => killed.has(stream);

/** Resolves once the stream exists. @param {string} stream @param {string} prompt */
export function startProducer(stream, prompt) {
  const running = producers.get(stream);
  if (running) return running.started;
  if (producers.size >= MAX_PRODUCERS) throw new HttpError(429, "Too many answers are running.");
  const child = fork(new URL("producer.mjs", import.meta.url), [stream, prompt]);
  const started = new Promise((resolve, reject) => {
    child.once("message", resolve).once("error", reject);
    child.once("exit", () => {
      producers.delete(stream);
      reject(new Error("the producer did not start"));
    });
  });
  producers.set(stream, { child, started });
  return started;
}

export const trouble = express.Router();

trouble.post("/answers/:id/kill", (req, res) => {
  const stream = `answer:${req.params.id}`;
  if (producers.get(stream)?.child.kill("SIGKILL")) {
    killed.add(stream);
    setTimeout(() => killed.delete(stream), KILL_REMEMBERED_MS);
    // Spare the visitor most of the wait.  If this fails, the full idle_timeout applies.
    pool.query("SELECT stream_configure($1, idle_timeout => '3 s')", [stream]).catch(() => {});
  }
  if (!killed.has(stream)) throw new HttpError(409, "Its producer has ended already.");
  res.json({});
});

// These two serve both answers and boards.
trouble.get("/:kind/:id/events", (req, res, next) => {
  viewers.set(res, req.params.id);
  res.once("close", () => viewers.delete(res));
  next();
});

trouble.post("/:kind/:id/drop", (req, res) => {
  for (const [viewer, id] of viewers) if (id === req.params.id) viewer.destroy();
  res.json({});
});
