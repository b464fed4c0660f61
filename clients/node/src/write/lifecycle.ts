/* The commands that create, keep alive and cancel a stream on the client's own connections. */
import type { Command } from "../database/commands.js";
import * as statements from "./statements.js";

export interface Created {
  streamId: number;
  /** How long the stream may be silent before it is closed or deleted. */
  maxSilenceMs: number | null;
}

/** Gives a day's ttl to a stream that a write creates, unless its prefix or a setting has one. */
const EXPIRE_BY_DEFAULT = `set_config('streams.default_ttl', coalesce(
  nullif(current_setting('streams.default_ttl', true)::interval, '0')::text, '1 day'), true) AS ttl`;

/** Make a command of a write.  It gives the expression's value as text. */
export function commandOf(write: statements.Write, { limitsLocks = true } = {}): Command<string> {
  return async ({ schema, lockLimit, query }) => {
    const { text, values } = write(schema);
    const from = limitsLocks ? `FROM ${lockLimit}` : "";
    const [[value]] = await query(`SELECT ${text}::text ${from}`, values);
    return value;
  };
}

/** Create a producer's stream, in a transaction.  Gives null if the stream exists. */
export function createForProducer(
  stream: string,
  settings: statements.Settings,
): Command<Created | null> {
  return async (connection) => {
    const made = await commandOf(statements.create(stream, settings))(connection);
    if (made !== "true") return null;
    const [[id, seconds]] = await connection.query(
      `SELECT stream_id, date_part('epoch', least(ttl, idle_timeout))
         FROM ${connection.schema}.stream_info($1)`,
      [stream],
    );
    return { streamId: Number(id), maxSilenceMs: seconds ? Number(seconds) * 1000 : null };
  };
}

/** Restart the clocks of a stream.  One that has ended is passed over, without an error. */
export function touch(stream: string, streamId: number): Command<unknown> {
  return ({ schema, lockLimit, query }) =>
    query(
      `SELECT ${schema}.stream_touch(stream, stream_id) FROM ${lockLimit},
         ${schema}.stream_info($1) WHERE stream_id = $2 AND end_status IS NULL`,
      [stream, streamId],
    );
}

/** Close a stream as "cancelled", unless it has ended.  A missing one is created to expire. */
export function cancel(stream: string, streamId?: number): Command<unknown> {
  const close = commandOf(statements.close(stream, "cancelled", true, streamId));
  return (connection) =>
    close({ ...connection, lockLimit: `${connection.lockLimit}, ${EXPIRE_BY_DEFAULT}` });
}
