/*
 * What the server is told around a handler, in our own transaction or the user's.
 *
 * Before the handler, the server's timeouts are lowered to just above the time
 * limit, so that a frozen process keeps its locks little longer.  After it, the
 * acknowledgement runs under the role that the transaction began with.
 */
import type { Statement } from "../database/tx.js";
import { isPermanent, type ServerError } from "../errors.js";
import { millisecondsOf } from "../input/duration.js";

/** So that the client's clock, which counts a failure, runs out before the server's. */
const MARGIN_MS = 500;

/** The first only cancels a statement.  The last exists from PostgreSQL 17 on. */
const TIMEOUTS = [
  "statement_timeout",
  "idle_in_transaction_session_timeout",
  "transaction_timeout",
];

/** Reads what Limits takes. */
export const SETTINGS_SQL = `SELECT json_build_array(current_setting('role'),
  ${TIMEOUTS.map((name) => `current_setting('${name}', true)`)})::text AS value`;

export class Limits {
  /**
   * The settings to make for the transaction, in order.  A timeout of the user's that
   * is stricter is left alone.
   */
  readonly changes: [name: string, ms: number][] = [];
  #role: string;
  /** The shortest timeout at which the server ends the session. */
  #fatalMs = Infinity;

  constructor(settings: string, timeLimitMs: number) {
    const limit = timeLimitMs + MARGIN_MS;
    const [role, ...timeouts] = JSON.parse(settings);
    this.#role = role;
    TIMEOUTS.forEach((name, index) => {
      if (timeouts[index] === null) return;
      // The server shows a timeout that is off as "0", which has no unit.
      const ms = millisecondsOf(timeouts[index]) || Infinity;
      if (index > 0) this.#fatalMs = Math.min(this.#fatalMs, ms, limit);
      if (ms <= limit) return;
      // A running transaction_timeout keeps its deadline unless it is turned off first.
      if (name === "transaction_timeout" && ms < Infinity) this.changes.push([name, 0]);
      this.changes.push([name, limit]);
    });
  }

  /**
   * Whether a transaction that began at this time may have been ended by a timeout.  Its
   * error cannot be relied on to say so: a write to the closed socket may fail first.
   */
  overran(beganAt: number): boolean {
    return performance.now() - beganAt >= this.#fatalMs;
  }

  /**
   * The statements that evaluate an acknowledgement's expression under the original
   * role.  The handler's role is then put back, for the triggers that run at the commit.
   */
  acknowledgement({ text, values }: Statement): Statement[] {
    return [
      {
        text: `SELECT set_config('pg_streams.role', current_setting('role'), true),
                      set_config('role', $1::text, true) AS value`,
        values: [this.#role],
      },
      {
        text: `SELECT ${text}::text AS value,
                      set_config('role', current_setting('pg_streams.role'), true)`,
        values,
      },
    ];
  }
}

/** The failure that is counted when the server has ended a handler's transaction. */
export function overrun(cause: unknown): { error: Error; timedOut: true } {
  const message = "the handler's transaction overran a timeout of the server's";
  return { error: new Error(message, { cause }), timedOut: true };
}

/**
 * Whether the server's refusal of an acknowledgement or a commit is the handler's doing.
 * The transaction has been shown to be on a primary, so only a handler makes it read-only.
 */
export function isHandlersFault(error: ServerError): boolean {
  return error.code !== "ST006" && (/^(40|25006)/.test(error.code) || isPermanent(error));
}
