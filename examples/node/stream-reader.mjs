/*
 * Follow any number of streams over one connection.  Node 20, pg 8.
 *
 *   const reader = new StreamReader({ database: "app" });
 *   for await (const entry of reader.follow("chat:42", 0)) {
 *     console.log(entry.seq, entry.data, entry.endStatus);
 *   }
 *   await reader.close();
 *
 * A follower that has run out of entries files a request and sleeps.  One loop
 * answers all requests that are due with a single stream_read_many.  A request
 * is due when it is new, when a notification names its stream, after a reconnect
 * and at every fallback poll.  Nothing is read for a follower that has not asked,
 * so a slow one holds one batch and leaves the rest in the database.
 */
import { setImmediate, setTimeout } from "node:timers/promises";
import pg from "pg";

/**
 * @typedef {object} Entry
 * @property {string} stream
 * @property {number} seq
 * @property {string | null} data
 * @property {Buffer | null} bytes
 * @property {string | null} endStatus
 * @property {Date} createdAt
 * @property {number} streamId
 *
 * @typedef {object} Cursor
 * @property {string} stream
 * @property {number | null} after
 * @property {number | null} streamId
 * @property {boolean} checked
 *
 * @typedef {Cursor & { settle: (outcome: Entry[] | Error) => void }} Request
 *
 * @typedef {object} Options
 * @property {number} [pollMs] time between reads that no notification asked for
 * @property {number} [timeoutMs] time without an answer until the connection is replaced
 * @property {number} [batch] most entries held for one follower
 * @property {(error: unknown) => void} [onRetry] told why the reader will reconnect
 */

// Calling a function loads the library, which defines the setting.
const CHANNEL = "SELECT current_setting('streams.shared_channel') AS name FROM stream_channel('-')";
const CHECK = "SELECT $1::bigint, $2::bigint, (SELECT stream_id FROM stream_info($3)) AS id";
const READ = "SELECT * FROM stream_read_many($1, $2, $3, raise_errors => false, stream_ids => $4)";

/** @type {Record<string, string>} */
const REASONS = {
  ST003: "entries after the cursor were trimmed",
  ST004: "it was deleted, or the cursor is past its end",
  42501: "permission denied",
  22023: "the cursor is not valid",
};

/** A stream cannot be followed any further; code is the SQLSTATE, if any. */
export class StreamError extends Error {
  /** @param {string} stream @param {{ code?: string, message: string }} cause */
  constructor(stream, { code, message }) {
    super(`cannot follow stream ${JSON.stringify(stream)}: ${message}`);
    this.name = "StreamError";
    this.stream = stream;
    this.code = code;
  }
}

/**
 * Whether the server refused for a reason that a new connection will not cure,
 * unlike those of network, rollback, resources and shutdown.
 * @param {unknown} error @returns {error is pg.DatabaseError}
 */
function isLasting(error) {
  return error instanceof pg.DatabaseError && !/^(08|40|53|57)/.test(error.code ?? "");
}

/** Make one per process.  It connects when first used. */
export class StreamReader {
  /** @type {Map<string, Set<Request>>} */
  #waiting = new Map();
  /** @type {Set<Request>} */
  #due = new Set();
  /** @type {pg.Client | undefined} */
  #client;
  #wake = () => {};
  #running = false;
  #failures = 0;
  #closing = new AbortController();
  #config;
  #options;

  /** @param {pg.ClientConfig} config @param {Options} options */
  constructor(config = {}, options = {}) {
    const {
      pollMs = 5_000,
      timeoutMs = 30_000,
      batch = 100,
      onRetry = (error) => console.warn(`stream reader will reconnect: ${error}`),
    } = options;
    this.#options = { pollMs, batch, onRetry };
    this.#config = { ...config, connectionTimeoutMillis: timeoutMs, query_timeout: timeoutMs };
  }

  /**
   * Yield each entry after the cursor once, in order; the end entry is last.
   * To resume, pass the seq and streamId of the last entry you handled.
   * To stop early, break out of the loop or abort the signal.
   * @param {string} name
   * @param {number | null} after
   * @param {{ streamId?: number | null, signal?: AbortSignal }} options
   * @returns {AsyncGenerator<Entry, void, void>}
   */
  async *follow(name, after = null, { streamId = null, signal } = {}) {
    // The name as the server will spell it, should it hold half a surrogate pair.
    const stream = Buffer.from(name).toString();
    let cursor = { stream, after, streamId, checked: false };
    for (;;) {
      for (const entry of await this.#ask(cursor, signal)) {
        signal?.throwIfAborted();
        cursor = { stream, after: entry.seq, streamId: entry.streamId, checked: true };
        yield entry;
        if (entry.endStatus !== null) return;
      }
    }
  }

  /** Disconnect.  Followers throw StreamError when they next need entries. */
  async close() {
    this.#closing.abort();
    this.#failAll({ message: "the reader is closed" });
    this.#wake();
    await this.#client?.end();
  }

  /** @param {Cursor} cursor @param {AbortSignal} [signal] @returns {Promise<Entry[]>} */
  #ask(cursor, signal) {
    signal?.throwIfAborted();
    if (this.#closing.signal.aborted) {
      throw new StreamError(cursor.stream, { message: "the reader is closed" });
    }
    return new Promise((resolve, reject) => {
      const peers = this.#waiting.get(cursor.stream) ?? new Set();
      const abort = () => request.settle(signal?.reason, reject);
      const request = {
        ...cursor,
        /** @param {Entry[] | Error} outcome @param {(outcome: any) => void} finish */
        settle: (outcome, finish = Array.isArray(outcome) ? resolve : reject) => {
          if (!peers.delete(request)) return;
          if (peers.size === 0) this.#waiting.delete(cursor.stream);
          this.#due.delete(request);
          signal?.removeEventListener("abort", abort);
          finish(outcome);
        },
      };
      signal?.addEventListener("abort", abort);
      this.#waiting.set(cursor.stream, peers.add(request));
      this.#due.add(request);
      this.#wake();
      if (!this.#running) this.#run();
    });
  }

  /** @param {Iterable<string>} streams */
  #markDue(streams) {
    for (const stream of streams) {
      for (const request of this.#waiting.get(stream) ?? []) this.#due.add(request);
    }
    this.#wake();
  }

  /** @param {{ code?: string, message: string }} cause */
  #failAll(cause) {
    for (const [stream, peers] of this.#waiting) {
      for (const request of peers) request.settle(new StreamError(stream, cause));
    }
  }

  /** Keep a connection for as long as anyone needs one. */
  async #run() {
    const { signal } = this.#closing;
    this.#running = true;
    while (this.#waiting.size > 0) {
      try {
        await this.#serve();
      } catch (error) {
        if (isLasting(error)) this.#failAll(error);
        else if (!signal.aborted) this.#options.onRetry(error);
      }
      this.#failures = Math.min(this.#failures + 1, 6);
      const pause = 25 * 2 ** this.#failures * (1 + Math.random());
      await setTimeout(pause, null, { signal }).catch(() => {});
    }
    this.#running = false;
  }

  async #serve() {
    const client = new pg.Client(this.#config);
    const poll = setInterval(() => this.#markDue(this.#waiting.keys()), this.#options.pollMs);
    poll.unref();
    /** @type {Error | undefined} */
    let lost;
    client.on("error", (error) => {
      lost ??= error;
      this.#wake();
    });
    client.on("notification", ({ payload = "" }) => this.#markDue(payload.split("\n")));
    this.#client = client;
    try {
      await client.connect();
      const [channel] = (await client.query(CHANNEL)).rows;
      if (!channel.name) return this.#failAll({ message: "streams.shared_channel is turned off" });
      await client.query(`LISTEN ${client.escapeIdentifier(channel.name)}`);
      // Reading after LISTEN finds whatever was committed while nobody listened.
      this.#markDue(this.#waiting.keys());
      while (!this.#closing.signal.aborted) {
        if (lost) throw lost;
        if (this.#due.size > 0) {
          await this.#read(client, await this.#takeDue(client));
          this.#failures = 0;
        } else {
          await new Promise((resolve) => {
            this.#wake = () => resolve(null);
          });
        }
        // Let the followers just served ask again, to share the next call.
        await setImmediate();
      }
    } finally {
      clearInterval(poll);
      client.end(); // not awaited: a dead peer would never answer
    }
  }

  /**
   * Pick one cursor per stream, oldest request first; equal cursors share.
   * @param {pg.Client} client
   */
  async #takeDue(client) {
    for (const request of [...this.#due]) {
      if (!request.checked) await this.#check(client, request);
    }
    /** @type {Map<string, Request[]>} */
    const groups = new Map();
    for (const request of this.#due) {
      const group = groups.get(request.stream) ?? [];
      const [first = request] = group;
      if (request.checked && first.after === request.after && first.streamId === request.streamId) {
        group.push(request);
        groups.set(request.stream, group);
        this.#due.delete(request);
      }
    }
    return groups;
  }

  /**
   * Try a follower's arguments alone, where bad ones cannot fail the others.
   * This also learns the streamId, so that a name deleted and used again is
   * noticed even before the first entry.
   * @param {pg.Client} client @param {Request} request
   */
  async #check(client, request) {
    const { stream, after, streamId } = request;
    if (stream.includes("\0") || (streamId !== null && streamId < 1)) {
      return request.settle(new StreamError(stream, { code: "22023", message: "bad argument" }));
    }
    try {
      const [{ id }] = (await client.query(CHECK, [after, streamId, stream])).rows;
      request.streamId ??= id === null ? null : Number(id);
      request.checked = true;
    } catch (error) {
      if (!isLasting(error)) throw error;
      request.settle(new StreamError(stream, error));
    }
  }

  /** @param {pg.Client} client @param {Map<string, Request[]>} groups */
  async #read(client, groups) {
    const cursors = [...groups.values()].map((group) => group[0]);
    const { rows } = await client.query(READ, [
      [...groups.keys()],
      cursors.map((cursor) => cursor.after),
      this.#options.batch,
      cursors.map((cursor) => cursor.streamId),
    ]);
    /** @type {Map<string, Entry[]>} */
    const batches = new Map();
    for (const { stream, error: code, ...row } of rows) {
      if (code !== null) {
        const error = new StreamError(stream, { code, message: REASONS[code] ?? code });
        for (const request of groups.get(stream) ?? []) request.settle(error);
        continue;
      }
      if (!batches.has(stream)) batches.set(stream, []);
      batches.get(stream)?.push({
        stream,
        seq: Number(row.seq),
        data: row.data,
        bytes: row.bytes,
        endStatus: row.end_status,
        createdAt: row.created_at,
        streamId: Number(row.stream_id),
      });
    }
    for (const [stream, entries] of batches) {
      for (const request of groups.get(stream) ?? []) request.settle(entries);
    }
  }
}
