/*
 * The interface of the npm package resumable-stream, on Postgres instead of Redis.
 *
 * Every reader follows the stored stream, the first one too, so production does
 * not depend on any of them.  A chunk that Postgres text cannot hold is stored as
 * UTF-16 bytes.
 */
import { StreamError } from "./errors.js";
import { checkFunction, checkOptions, checkString, isStorable, wrongType } from "./input/checks.js";
import { type Entry, isUnfinished } from "./read/entry.js";
import type { Streams } from "./streams.js";
import type { Output } from "./write/producer.js";

export interface CreateResumableStreamContextOptions {
  streams: Streams;
  /** Keeps a serverless function alive until the promise settles.  Null on a server. */
  waitUntil?: ((promise: Promise<unknown>) => void) | null;
  /** A stream's name is this, a colon and its id.  Default: "resumable-stream". */
  keyPrefix?: string;
}

/**
 * Calls makeStream only if the id is new, and gives null if the stream has finished.  At a
 * Stop the source is cancelled, and the signal is aborted for a source that passes no cancel on.
 */
type CreateOrResume = (
  streamId: string,
  makeStream: (context: { signal: AbortSignal }) => ReadableStream<string>,
  skipCharacters?: number,
) => Promise<ReadableStream<string> | null>;

export interface ResumableStreamContext {
  resumableStream: CreateOrResume;
  createNewResumableStream: CreateOrResume;
  /** Undefined for an unknown id, and null for a finished stream. */
  resumeExistingStream(
    streamId: string,
    skipCharacters?: number,
  ): Promise<ReadableStream<string> | null | undefined>;
  hasExistingStream(streamId: string): Promise<null | true | "DONE">;
  /** Stop the stream's source, in whatever process it runs. */
  cancel(streamId: string): Promise<void>;
}

const CONTEXT_OPTIONS = {
  streams: (value: unknown) => value as Streams,
  waitUntil: checkFunction,
  keyPrefix: checkString,
};

const SETTINGS = { ttl: "1 day", idleTimeout: "1 min" };
/** Code units per entry, and how far the source may run ahead of the database. */
const PIECE = 1 << 18;
/** What a write counts as, beside its text, towards that bound. */
const WRITE_WEIGHT = 1 << 10;

async function copy(source: ReadableStream<string>, out: Output): Promise<void> {
  let ahead = 0;
  const write = async (chunk: string) => {
    if (typeof chunk !== "string") throw new TypeError("a resumable stream takes strings only");
    for (let at = 0; at < chunk.length; at += PIECE) {
      const piece = chunk.slice(at, at + PIECE);
      const written = out.write(isStorable(piece) ? piece : Buffer.from(piece, "utf16le"));
      ahead += piece.length + WRITE_WEIGHT;
      if (ahead > PIECE) {
        await written;
        ahead = 0;
      }
    }
  };
  await source.pipeTo(new WritableStream({ write }), { signal: out.signal });
}

/** The entries as chunks.  cause gives the source's error, if it failed in this process. */
function readable(
  entries: AsyncGenerator<Entry, void, void>,
  skipCharacters = 0,
  cause?: () => unknown,
) {
  let skip = Math.max(skipCharacters || 0, 0);
  return new ReadableStream<string>(
    {
      async pull(controller) {
        for (;;) {
          const { value: entry } = await entries.next();
          if (!entry) return;
          const { stream, data, bytes, endStatus } = entry;
          if (isUnfinished(endStatus)) {
            throw cause?.() ?? new StreamError(stream, { message: `it has ended as ${endStatus}` });
          }
          if (endStatus !== null) return controller.close();
          const text = data ?? bytes?.toString("utf16le") ?? "";
          const rest = text.slice(skip);
          skip = Math.max(skip - text.length, 0);
          if (rest) return controller.enqueue(rest);
        }
      },
      async cancel() {
        await entries.return();
      },
    },
    { highWaterMark: 0 },
  );
}

export function createResumableStreamContext(
  options: CreateResumableStreamContextOptions,
): ResumableStreamContext {
  checkOptions("createResumableStreamContext", options, CONTEXT_OPTIONS);
  const { streams, waitUntil, keyPrefix } = options;
  if (!streams?.produce) throw wrongType("streams", "a Streams client", streams);
  const nameOf = (id: string) => `${keyPrefix || "resumable-stream"}:${checkString(id, "the id")}`;

  async function resumeExistingStream(id: string, skipCharacters?: number) {
    const info = await streams.info(nameOf(id));
    if (!info) return undefined;
    if (info.endStatus !== null) return null;
    const entries = streams.follow(nameOf(id), 0, { streamId: info.streamId });
    return readable(entries, skipCharacters);
  }

  const resumableStream: CreateOrResume = (id, makeStream, skipCharacters) =>
    new Promise((resolve, reject) => {
      let failure: unknown;
      const production = streams.produce(nameOf(id), SETTINGS, async (out) => {
        const source = makeStream({ signal: out.signal });
        const entries = streams.follow(nameOf(id), 0, { streamId: out.streamId });
        resolve(readable(entries, skipCharacters, () => failure));
        await copy(source, out).catch((error) => {
          failure = error;
          throw error;
        });
      });
      const finished = production
        .then(async (status) => {
          if (status === null) resolve((await resumeExistingStream(id, skipCharacters)) ?? null);
        })
        .catch(reject);
      waitUntil?.(finished);
    });

  return {
    resumableStream,
    createNewResumableStream: resumableStream,
    resumeExistingStream,
    cancel: async (id) => streams.cancel(nameOf(id)),
    async hasExistingStream(id) {
      const info = await streams.info(nameOf(id));
      return info && (info.endStatus === null || "DONE");
    },
  };
}
