/*
 * Handlers' transactions that the user's library opens, through the option "transaction".
 *
 * The library decides when to commit, and hides its connection.  So the transaction is
 * guarded on the server: a cursor WITH HOLD is run to its end at any COMMIT, and this
 * one's query fails.  The worker closes it just before the acknowledgement.  A commit by
 * the handler thus rolls back, and after a rollback by the handler the CLOSE fails.
 */
import { checkTx, driverOf, isPgClient, type Send, unwrap } from "../database/tx.js";
import { isFromServer, sqlstateOf } from "../errors.js";
import { abortable, within } from "../timing.js";
import type { Attempt, Failure, HandlerContext, HandlerTransactions, Select } from "./context.js";
import { isHandlersFault, Limits, overrun, SETTINGS_SQL } from "./limits.js";
import { ENDED_BY_HANDLER } from "./nesting.js";
import type { TransactionFunction } from "./options.js";
import { handleFor } from "./tx-handle.js";

const OPEN_GUARD = `DECLARE pg_streams_guard CURSOR WITH HOLD FOR
  SELECT current_setting('a handler must not commit its transaction')`;
const CLOSE_GUARD = "CLOSE pg_streams_guard";

/** How the server, Node and the libraries report a connection that is gone. */
const LOST_CODE = /^(08|57P0|25P0[34]|ECONN|EPIPE|ETIMEDOUT|CONNECT(ION)?_|P10(01|17))/;
const LOST_MESSAGE = /Connection terminated|not queryable|closed the connection|already released/;

/** The most time that is assumed to pass between a library's BEGIN and its callback. */
const BEGIN_MS = 100;
/** How long to wait for the cancel of a statement that an aborted handler has left running. */
const CANCEL_MS = 1000;

function isConnectionLoss(error: unknown): boolean {
  const { code, message } = Object(error);
  return LOST_CODE.test(code) || LOST_MESSAGE.test(message);
}

/** Rows come as one text, since that is all that the libraries give alike. */
function selectWith(send: Send): Select {
  return async (columns, { text, values }) => {
    const value = `coalesce(json_agg(json_build_array(${columns})), '[]')::text AS value`;
    return JSON.parse(await send({ text: `SELECT ${value} FROM ${text}`, values }));
  };
}

const ignore = () => {};

export function libraryTransactions(
  context: HandlerContext,
  open: TransactionFunction,
): HandlerTransactions {
  return { run: (attempt) => new LibraryTransaction(context, attempt).run(open), end: ignore };
}

class LibraryTransaction {
  #context: HandlerContext;
  #attempt: Attempt;
  #state: "opening" | "handling" | "acknowledged" = "opening";
  #limits: Limits | undefined;
  #beganAt = 0;
  #xid = "";
  #failure: Failure | undefined;
  /** What the callback threw, which the library may wrap or swallow. */
  #thrown: { error: unknown } | undefined;
  /** Aborted when the outcome is known, without waiting for the library to roll back. */
  #decided = new AbortController();

  constructor(context: HandlerContext, attempt: Attempt) {
    this.#context = context;
    this.#attempt = attempt;
  }

  async run(open: TransactionFunction): Promise<Failure | undefined> {
    const { signal } = this.#attempt;
    const transaction = (async () => open((tx) => this.#callback(tx)))();
    try {
      await abortable(abortable(transaction, this.#decided.signal), signal);
    } catch (error) {
      signal.throwIfAborted();
      this.#thrown ??= { error: unwrap(error) };
    } finally {
      this.#decided.abort();
    }
    if (this.#thrown) return this.#judge(this.#thrown.error);
    if (this.#state === "acknowledged") return undefined;
    // Knex's promise resolves as soon as a handler calls rollback().
    if (this.#state === "handling") return { error: new Error(ENDED_BY_HANDLER) };
    return this.#halt(new TypeError("transaction must call run, and return a promise of the end"));
  }

  #halt(error: unknown): never {
    this.#context.halt(error);
    throw error;
  }

  /** Return the failure that an error stands for, or throw it as an interruption. */
  #judge(error: unknown): Failure {
    if (this.#state === "opening") throw error;
    if (this.#failure) return this.#failure;
    if (isConnectionLoss(error)) {
      if (this.#limits?.overran(this.#beganAt)) return overrun(error);
      throw error;
    }
    if (isFromServer(error) && !isHandlersFault(error)) throw error;
    // Anything else counts, such as a timeout of the library's own, or it would repeat for ever.
    const ended = sqlstateOf(error) === "34000";
    return { error: ended ? new Error(ENDED_BY_HANDLER) : error };
  }

  /** What the library calls in its transaction.  One that retries calls it again. */
  async #callback(tx: unknown): Promise<void> {
    this.#decided.signal.throwIfAborted();
    [this.#state, this.#failure, this.#thrown] = ["opening", undefined, undefined];
    let send: Send;
    try {
      send = checkTx(tx, "what transaction gives to run");
    } catch (error) {
      this.#halt(error);
    }
    // Some libraries have no listener there, and a timeout that we set must not end the process.
    const driver = driverOf(tx);
    if (isPgClient(driver) && !driver.listeners("error").includes(ignore)) {
      driver.on("error", ignore);
    }
    try {
      await this.#work(tx as object, send);
    } catch (error) {
      this.#thrown = { error };
      throw error;
    }
  }

  async #work(tx: object, send: Send): Promise<void> {
    const { claim, handle, signal } = this.#attempt;
    const limits = await this.#begin(send);
    if (claim && !(await claim(selectWith(send)))) {
      this.#state = "acknowledged";
      return;
    }
    await send({ text: OPEN_GUARD });
    this.#decided.signal.throwIfAborted();
    this.#state = "handling";
    const failure = await handle(handleFor(tx)).catch(async (interruption) => {
      await this.#cancelStatement();
      throw interruption;
    });
    if (failure) {
      if (failure.timedOut) await this.#cancelStatement();
      else await this.#checkConnection(send);
      this.#failure = failure;
      if (failure.timedOut) this.#decided.abort();
      throw failure.error;
    }
    await send({ text: CLOSE_GUARD });
    for (const statement of limits.acknowledgement(this.#attempt.ack)) await send(statement);
    signal.throwIfAborted();
    this.#state = "acknowledged";
  }

  async #begin(send: Send): Promise<Limits> {
    this.#beganAt = performance.now() - BEGIN_MS;
    const settings = await send({ text: SETTINGS_SQL });
    this.#limits = new Limits(settings, this.#context.settings.timeLimitMs);
    const changes = this.#limits.changes.map(
      ([name, ms]) => `set_config('${name}', '${ms}', true)`,
    );
    // Asking for the id also fails on a standby, before the handler could be blamed for that.
    const columns = ["pg_current_xact_id()::xid::text AS value", ...changes];
    this.#xid = await send({ text: `SELECT ${columns}` });
    return this.#limits;
  }

  /** Throw if the connection is gone, since that may be why the handler failed. */
  async #checkConnection(send: Send): Promise<void> {
    await send({ text: "SELECT '' AS value" }).catch((error) => {
      if (isConnectionLoss(error)) throw error;
    });
  }

  /** The library's rollback would wait for a statement that the handler has left running. */
  async #cancelStatement(): Promise<void> {
    const { database, control } = this.#context;
    const sql = `SELECT pg_cancel_backend(pid) FROM pg_catalog.pg_stat_activity
      WHERE backend_xid = $1::xid`;
    await within(
      CANCEL_MS,
      database.use(control, (client) => database.query(client, sql, [this.#xid])),
    );
  }
}
