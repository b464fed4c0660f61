/* Handlers' transactions on a pg connection that the worker holds for one claim. */
import type pg from "pg";
import { pidOf, socketOf } from "../database/database.js";
import { inline } from "../database/tx.js";
import { isFromServer, sqlstateOf } from "../errors.js";
import { abortable } from "../timing.js";
import type { Attempt, Failure, HandlerContext, HandlerTransactions, Select } from "./context.js";
import { isHandlersFault, Limits, overrun } from "./limits.js";
import { ENDED_BY_HANDLER } from "./nesting.js";
import { handleFor, isBusy } from "./tx-handle.js";

/** A backend is at work unless it is gone or has long been idle.  Behind a pooler, assume it is. */
const AT_WORK = `SELECT pg_backend_pid() <> $1 OR EXISTS (
  SELECT FROM pg_catalog.pg_stat_activity WHERE pid = $2
     AND (state LIKE 'idle%' AND state_change < clock_timestamp() - $3::interval) IS NOT TRUE)`;

/** The workers whose handlers have left a role that may not acknowledge. */
const changesRole = new WeakSet<HandlerContext>();

const ignore = () => {};

export class OwnTransactions implements HandlerTransactions {
  #context: HandlerContext;
  #client: pg.PoolClient;
  #limits!: Limits;
  #returned = false;
  #watch: NodeJS.Timeout | undefined;

  constructor(context: HandlerContext, client: pg.PoolClient) {
    this.#context = context;
    // Without a listener, a connection that breaks while it is out of its pool ends the process.
    this.#client = client.on("error", ignore);
  }

  /**
   * Get ready for a claim, given the session's settings.  A handler's statement may take
   * long, so silence alone proves nothing.  onSilent is called if a statement goes
   * unanswered although the server is not working on it.
   */
  start(settings: string, onSilent: () => void): void {
    const { database, control } = this.#context;
    const client = this.#client;
    const bytesRead = () => (isBusy(client) ? socketOf(client).bytesRead : NaN);
    let before = NaN;
    const look = async () => {
      const bytes = bytesRead();
      const stalled = bytes === before;
      before = bytes;
      if (!stalled) return;
      const idleFor = `${database.timeoutMs / 4} ms`;
      const [[atWork]] = await database.use(control, (other) =>
        database.query(other, AT_WORK, [pidOf(other), pidOf(client), idleFor]),
      );
      if (atWork === "f" && bytesRead() === bytes && !this.#returned) onSilent();
    };
    this.#limits = new Limits(settings, this.#context.settings.timeLimitMs);
    this.#watch = setInterval(() => look().catch(ignore), database.timeoutMs / 2).unref();
  }

  async run(attempt: Attempt): Promise<Failure | undefined> {
    const { signal } = attempt;
    // These take no snapshot, so the handler can still choose an isolation level.  The
    // check of the connection stops a handler's statement once the connection is dropped.
    const changes = [["client_connection_check_interval", 250], ...this.#limits.changes];
    const sets = changes.map(([name, ms]) => `SET LOCAL ${name} = ${ms}`);
    const beganAt = performance.now();
    await this.#query(["BEGIN", ...sets].join("; "), signal);
    const select: Select = (columns, { text, values }) =>
      this.#query(`SELECT ${columns} FROM ${text}`, signal, undefined, values);
    if (attempt.claim && !(await attempt.claim(select))) {
      await this.#query("ROLLBACK", signal);
      return undefined;
    }
    let failure: Failure | undefined;
    try {
      failure = (await attempt.handle(handleFor(this.#client))) ?? (await this.#commit(attempt));
      // If the rollback fails too, the connection is the cause, and not the handler.
      if (failure && !failure.timedOut) await this.#query("ROLLBACK", signal);
    } catch (error) {
      const claimIsOver = signal.aborted || sqlstateOf(error) === "ST006";
      if (claimIsOver || !this.#limits.overran(beganAt)) throw error;
      failure = overrun(failure?.error ?? error);
    }
    if (failure?.timedOut) this.end(true);
    return failure;
  }

  #query<R>(sql: string, signal: AbortSignal, timeoutMs?: number, values?: unknown[]) {
    return abortable(this.#context.database.query<R>(this.#client, sql, values, timeoutMs), signal);
  }

  /** Acknowledge and commit.  Returns a failure if the handler has made that impossible. */
  async #commit(attempt: Attempt): Promise<Failure | undefined> {
    try {
      await this.#acknowledge(attempt);
      return undefined;
    } catch (error) {
      if (!isFromServer(error) || !isHandlersFault(error)) throw error;
      return { error: error.code === "25P01" ? new Error(ENDED_BY_HANDLER) : error };
    }
  }

  /**
   * Few handlers change their role, and switching back costs a third of the server's time
   * for an entry.  So a worker does it only once an acknowledgement has been denied.
   */
  async #acknowledge({ ack, signal }: Attempt): Promise<unknown> {
    const { database, settings } = this.#context;
    // The commit runs the handler's deferred triggers, and so may take long.
    const timeoutMs = Math.max(database.timeoutMs, settings.timeLimitMs);
    const commit = (sql: string) => this.#query(`${sql}; COMMIT`, signal, timeoutMs);
    const underOwnRole = () => this.#limits.acknowledgement(ack).map(inline).join("; ");
    // The savepoint also fails if the handler has ended the transaction past its tx.
    const savepoint = "SAVEPOINT before_ack";
    if (changesRole.has(this.#context)) return commit(`${savepoint}; ${underOwnRole()}`);
    try {
      return await commit(`${savepoint}; SELECT ${inline(ack)}`);
    } catch (error) {
      if (sqlstateOf(error) !== "42501") throw error;
      changesRole.add(this.#context);
      return commit(`ROLLBACK TO before_ack; ${underOwnRole()}`).catch((second) => {
        // If no transaction is left, it was the commit that had been denied.
        throw sqlstateOf(second) === "25P01" ? error : second;
      });
    }
  }

  /** Return the connection to its pool, or else drop it, and with it whatever it has open. */
  end(interrupted: boolean): void {
    if (this.#returned) return;
    this.#returned = true;
    clearInterval(this.#watch);
    if (interrupted) socketOf(this.#client).destroy();
    else this.#client.off("error", ignore);
    this.#client.release(interrupted);
  }
}
