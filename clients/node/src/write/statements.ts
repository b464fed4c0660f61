/*
 * The SQL of the writes that can run either on our connection or in the user's tx.
 *
 * Each is an expression, so that the one who runs it can add a FROM.  Parameters
 * are sent as text and cast here, since the libraries convert other types each in
 * their own way.
 */
import { createHash } from "node:crypto";
import type { Statement } from "../database/tx.js";
import type { Payload } from "../input/payload.js";
import type { EntryOptions } from "./appender.js";

/** Builds an expression and its parameters, given the quoted schema. */
export type Write = (schema: string) => Statement;

/** The settings of a stream once they are checked: intervals and JSON as text. */
export interface Settings {
  ttl?: string;
  maxEntries?: number;
  maxAge?: string;
  idleTimeout?: string;
  metadata?: string;
}

const texts = (...values: unknown[]) => values.map((v) => (v === undefined ? null : String(v)));
const encode = (payload: Payload) =>
  typeof payload === "string" ? payload : `\\x${payload.toString("hex")}`;
const typeOf = (payload: Payload = "") => (typeof payload === "string" ? "text" : "bytea");

export function append(stream: string, payload: Payload, options: EntryOptions): Write {
  return (schema) => ({
    text: `${schema}.stream_append($1::text, $2::text::${typeOf(payload)},
             $3::text::int8, $4::text, $5::text::int8)`,
    values: texts(stream, encode(payload), options.expectedSeq, options.key, options.streamId),
  });
}

export function appendBatch(stream: string, payloads: Payload[], options: EntryOptions): Write {
  const type = typeOf(payloads[0]);
  if (payloads.some((payload) => typeOf(payload) !== type)) {
    return appendMixed(stream, payloads, options);
  }
  const { expectedSeq, key, streamId } = options;
  return (schema) => ({
    text: `${schema}.stream_append_batch($1::text, $2::text[]::${type}[],
             $3::text::int8, $4::text, $5::text::int8)`,
    values: [stream, payloads.map(encode), ...texts(expectedSeq, key, streamId)],
  });
}

/**
 * A batch in SQL has one type, so text and bytes together take stream_append_many.
 * There a key covers one entry.  The last entry gets the batch's key, and the others
 * get keys that are made from it.
 */
function appendMixed(stream: string, payloads: Payload[], options: EntryOptions): Write {
  const { expectedSeq, key, streamId } = options;
  const hash = key === undefined ? key : createHash("sha256").update(key).digest("hex");
  return (schema) => ({
    text: `(SELECT max(seq) FROM (
              SELECT array_agg($1::text) AS streams,
                     array_agg(CASE WHEN type = 'text' THEN item END) AS data,
                     array_agg(CASE WHEN type = 'bytea' THEN item::bytea END) AS bytes,
                     array_agg(CASE WHEN n = ${payloads.length} THEN $5::text
                                    ELSE $6::text || ':' || n - 1 END) AS keys,
                     array_agg(CASE WHEN n = 1 THEN $4::text::int8 END) AS seqs,
                     array_agg($7::text::int8) AS ids
                FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS items(item, type, n)) a,
              ${schema}.stream_append_many(a.streams, a.data, a.bytes, a.keys, a.seqs, a.ids))`,
    values: [
      stream,
      payloads.map(encode),
      payloads.map(typeOf),
      ...texts(expectedSeq, key, hash, streamId),
    ],
  });
}

/** When a scheduled entry is due: at a moment, or after an interval by the server's clock. */
export interface Due {
  at?: string;
  after?: string;
}

export function schedule(stream: string, payload: Payload, due: Due, key?: string): Write {
  return (schema) => ({
    text: `${schema}.stream_schedule($1::text, $2::text::${typeOf(payload)},
             coalesce($3::text::timestamptz, clock_timestamp() + $4::text::interval), $5::text)`,
    values: texts(stream, encode(payload), due.at, due.after, key),
  });
}

export function unschedule(stream: string, key: string): Write {
  return (schema) => ({
    text: `${schema}.stream_unschedule($1::text, $2::text)`,
    values: [stream, key],
  });
}

export function create(stream: string, settings: Settings): Write {
  const { ttl, maxEntries, maxAge, idleTimeout, metadata } = settings;
  return (schema) => ({
    text: `${schema}.stream_create($1::text, $2::text::interval, $3::text::int8,
             $4::text::interval, $5::text::interval, $6::text::jsonb)`,
    values: texts(stream, ttl, maxEntries, maxAge, idleTimeout, metadata),
  });
}

export function createFeed(prefix: string, keep?: string): Write {
  return (schema) => ({
    text: `${schema}.stream_create_feed($1::text${keep ? ", $2::text::interval" : ""})`,
    values: keep ? [prefix, keep] : [prefix],
  });
}

export function close(stream: string, status: string, ifOpen: boolean, streamId?: number): Write {
  return (schema) => ({
    text: `${schema}.stream_close($1::text, $2::text, ${ifOpen}, $3::text::int8)`,
    values: texts(stream, status, streamId),
  });
}

export function remove(stream: string): Write {
  return (schema) => ({ text: `${schema}.stream_delete($1::text)`, values: [stream] });
}
