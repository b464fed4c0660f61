/* The errors that callers get, and the rules for which errors are worth another try. */

/** What a StreamError takes from its cause. */
export interface ErrorFields {
  code?: string;
  message: string;
  detail?: string;
  lastSeq?: number;
  endStatus?: string;
  partial?: string;
}

/** Something could not be done to a stream. */
export class StreamError extends Error {
  /** The stream's name; for an error about a prefix, a group or a projection, that one's. */
  readonly stream: string;
  /** The SQLSTATE, if there is one. */
  readonly code: string | undefined;
  /** True for a write that may have been stored in spite of the error. */
  readonly outcomeUnknown: boolean;
  /** With ST002, the stream's last seq. */
  declare readonly lastSeq?: number;
  /** From text(), the status of an answer that did not finish. */
  declare readonly endStatus?: string;
  /** From text(), what that answer holds. */
  declare readonly partial?: string;

  constructor(
    stream: string,
    cause: ErrorFields,
    action = "follow stream",
    outcomeUnknown = false,
  ) {
    const doubt = outcomeUnknown ? "; the outcome is unknown" : "";
    super(`cannot ${action} ${JSON.stringify(stream)}: ${cause.message}${doubt}`, { cause });
    this.name = "StreamError";
    this.stream = stream;
    this.code = cause.code;
    this.outcomeUnknown = outcomeUnknown;
    if (cause.code === "ST002") this.lastSeq = cause.lastSeq ?? lastSeqIn(cause.detail);
    if (cause.endStatus) [this.endStatus, this.partial] = [cause.endStatus, cause.partial];
  }
}

function lastSeqIn(detail = ""): number | undefined {
  const [, seq] = detail.match(/the last seq is (\d+)/) ?? [];
  return seq === undefined ? undefined : Number(seq);
}

/** An error that the client found by itself, and that no retry will cure. */
export class PermanentError extends Error {
  readonly code: string | undefined;

  constructor(code: string | undefined, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export interface ServerError extends Error {
  code: string;
  severity: string;
  routine?: string;
}

/** Tell a server's error by its shape, since it may come from another copy of pg. */
export function isFromServer(error: unknown): error is ServerError {
  return error instanceof Error && "severity" in error && "code" in error;
}

export function sqlstateOf(error: unknown): string {
  const known = error instanceof PermanentError || isFromServer(error);
  return (known && error.code) || "";
}

/*
 * The SQLSTATEs that pass: a lost connection, a rollback, a lack of resources, a
 * shutdown or cancel, a lock timeout, a server that is still in recovery, and a
 * transaction that the server found too long.
 */
const TRANSIENT_SQLSTATE = /^(08|40|53|57|55P03|25006|25P0[34])/;

/** pg reports these without a SQLSTATE, and PgBouncer reports all of its own as 08P01. */
const REFUSED_LOGIN =
  /^SASL: |^Password must be|authentication failed|^no such (user|database)|^unsupported (options )?startup parameter|^(SSL|TLS) required/;

/** Whether another try, on a new connection if need be, would fail in the same way. */
export function isPermanent(error: unknown): error is Error & ErrorFields {
  if (error instanceof PermanentError) return true;
  if (error instanceof Error && REFUSED_LOGIN.test(error.message)) return true;
  if (!isFromServer(error) || TRANSIENT_SQLSTATE.test(error.code)) return false;
  // A database with ALLOW_CONNECTIONS off is being maintained.  Only the routine or the
  // message tells this 55000 from others, and PgBouncer passes on the message alone.
  const closed = error.routine === "CheckMyDatabase" || /not currently accept/.test(error.message);
  if (error.code === "55000" && closed) return false;
  // A server in recovery refuses SERIALIZABLE as if it were not supported at all.
  return error.routine !== "GetSerializableTransactionSnapshot";
}

/** The codes that Node gives to a refused certificate or handshake, and to a bad port. */
const BAD_SETUP_CODE =
  /^ERR_(TLS|O?SSL|SOCKET_BAD_PORT)|CERT|CRL|^UNABLE_TO_|^INVALID_(CA|PURPOSE)|^EPROTO$/;

/** Mark an error of connecting as permanent, if TLS or the address as given is its cause. */
export function connectError(error: unknown): unknown {
  if (!(error instanceof Error) || isFromServer(error)) return error;
  const badSetup =
    BAD_SETUP_CODE.test(Object(error).code) || /does not support SSL/.test(error.message);
  return badSetup ? new PermanentError("08001", error.message, { cause: error }) : error;
}

/** The server's hint for a prefix without a feed names its SQL function.  This names ours. */
export function explainMissingFeed(cause: ErrorFields): ErrorFields {
  // An unknown startup parameter has the same SQLSTATE, but ends the session.
  if (cause.code !== "42704" || Object(cause).severity === "FATAL") return cause;
  const advice = "make one with createFeed, for this prefix or a shorter one";
  return { code: cause.code, message: `${cause.message}; ${advice}` };
}

/** Make any error the cause of a StreamError.  An operating system's code is no SQLSTATE. */
export function fieldsOf(error: unknown): ErrorFields {
  if (error instanceof PermanentError || isFromServer(error)) return error;
  // When all addresses of a host have failed, Node's error has no message of its own.
  const message = String(error instanceof AggregateError ? error.errors : error);
  return { code: "08006", message };
}
