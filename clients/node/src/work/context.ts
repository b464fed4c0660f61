/* What a worker's claims share, and what a claim needs of the handler's transaction. */
import type pg from "pg";
import type { Database } from "../database/database.js";
import type { Statement } from "../database/tx.js";
import type { ClaimedEntry, Group } from "./group.js";
import type { WorkSettings } from "./options.js";
import type { TxHandle } from "./tx-handle.js";

/** What the transactions of a worker's or a projection's handler need. */
export interface HandlerContext {
  database: Database;
  settings: { timeLimitMs: number };
  /** Connections for what runs outside a handler's transaction: failing, releasing and so on. */
  control: pg.Pool;
  /** End the worker, for a mistake that every entry would meet. */
  halt(error: unknown): void;
}

export interface WorkerContext extends HandlerContext {
  group: Group;
  settings: WorkSettings;
  /** Connections for extending leases, which nothing else can take. */
  leases: pg.Pool;
  handler(work: ClaimedEntry | ClaimedEntry[], context: object): unknown;
  onError(error: unknown, entry: ClaimedEntry): void;
  /** Have the worker's claims start no further entry. */
  stopClaims(): void;
}

/** A failure of the handler, as opposed to an interruption.  It counts as an attempt. */
export interface Failure {
  error: unknown;
  /** The handler may still be running, so no further entry of its claim is to start. */
  timedOut?: boolean;
}

/** Runs a SELECT in the handler's transaction.  Its numbers may come as numbers or as text. */
export type Select = <R>(columns: string, from: Statement) => Promise<R[]>;

/** One call of a handler. */
export interface Attempt {
  /** Get the work, in the transaction.  If this gives false, there is none, and no more is run. */
  claim?(select: Select): Promise<boolean>;
  /** Run the handler.  Returns its failure, and throws if the claim is interrupted. */
  handle(tx?: TxHandle): Promise<Failure | undefined>;
  /** The expression that acknowledges the handler's entries.  It is read after the handler. */
  ack: Statement;
  /** Aborted when the claim is interrupted. */
  signal: AbortSignal;
}

/** Runs a claim's attempts, each in a transaction that commits with its acknowledgement. */
export interface HandlerTransactions {
  /** Returns the handler's failure, and throws an interruption. */
  run(attempt: Attempt): Promise<Failure | undefined>;
  /** Give up what was held for the claim.  After an interruption, its state is unknown. */
  end(interrupted: boolean): void;
}
