/*
 * The tx that a handler gets: a stand-in for the real transaction, which can be revoked.
 *
 * A handler may run on after its time limit.  By then its connection serves another
 * transaction, or none, and a statement of the handler's would take effect there.
 * The same would follow a ROLLBACK of the handler's, so the stand-in keeps that back.
 */
import type pg from "pg";
import { isPgClient } from "../database/tx.js";
import { ENDED_BY_HANDLER, endsTransaction, Nesting } from "./nesting.js";

export interface TxHandle {
  tx: unknown;
  revoke(): void;
  /** Wait for the statements that are under way.  Throws if the handler has misused tx. */
  settle(): Promise<void>;
}

const ENDED = "the handler's transaction has ended";

export function handleFor(tx: object): TxHandle {
  return isPgClient(tx) ? connectionHandle(tx) : libraryHandle(tx);
}

/** Whether a connection has a statement that is still to be answered. */
export function isBusy(client: pg.ClientBase): boolean {
  return (client as { readyForQuery?: boolean }).readyForQuery === false;
}

/** Fail a call of query in the way that its form expects: a stray rejection ends the process. */
function refuseQuery(args: unknown[], error: unknown): unknown {
  const query = Object(args[0]);
  const callback = [args.at(-1), query.callback].find((value) => typeof value === "function");
  if (callback) process.nextTick(callback, error);
  else if (query.submit) process.nextTick(() => query.handleError(error));
  else return Promise.reject(error);
  return query.submit && query;
}

/** Translate the first argument of query, which is a text, a config or a query object. */
function translate(nesting: Nesting, query: unknown): unknown {
  if (typeof query === "string") return nesting.translate(query);
  const { text, submit } = Object(query);
  const translated = typeof text === "string" ? nesting.translate(text) : text;
  if (translated === text) return query;
  // A translation may be several statements, which cannot be prepared.
  const changes = { text: translated, name: undefined, queryMode: undefined };
  return Object.assign(submit ? Object(query) : { ...Object(query) }, changes);
}

function connectionHandle(client: pg.ClientBase): TxHandle {
  const nesting = new Nesting();
  let revoked = false;
  let misuse: unknown;
  const query = (...args: unknown[]) => {
    if (revoked || misuse) return refuseQuery(args, misuse ?? new Error(ENDED));
    try {
      args[0] = translate(nesting, args[0]);
    } catch (error) {
      misuse = error;
      return refuseQuery(args, error);
    }
    return Reflect.apply(client.query, client, args);
  };
  const refuse = () => {
    throw new Error("the worker releases the handler's connection");
  };
  const own: Record<string | symbol, unknown> = { query, release: refuse, end: refuse };
  return {
    tx: new Proxy(client, {
      get: (_, key) => (Object.hasOwn(own, key) ? own[key] : Reflect.get(client, key)),
    }),
    revoke: () => {
      revoked = true;
    },
    settle: async () => {
      if (isBusy(client)) await client.query("").catch(() => {});
      if (misuse) throw misuse;
    },
  };
}

/** The methods that call back with a nested transaction, which needs a stand-in as well. */
const NESTS = /^(transaction|savepoint|begin)$/;
/** The methods that take SQL as their first argument.  Any tagged template does too. */
const TAKES_SQL = /^(raw|query|execute|executeQuery|unsafe|\$(execute|query)Raw(Unsafe)?)$/;

/** The SQL in a call's first argument, without its parameters. */
function sqlIn(method: string, argument: unknown): string {
  const { raw, sql, queryChunks } = Object(argument);
  if (Array.isArray(raw)) return raw.join(" ");
  if (!TAKES_SQL.test(method)) return "";
  // Drizzle keeps its text in lists, between the parameters.  Kysely and Prisma have a field.
  const chunks = queryChunks?.flatMap((chunk: { value: unknown }) =>
    Array.isArray(chunk?.value) ? chunk.value : [],
  );
  const text = chunks?.join(" ") ?? sql ?? argument;
  return typeof text === "string" ? text : "";
}

/** Any call of the transaction or of one of its methods throws, after a revoke or a misuse. */
function libraryHandle(transaction: object): TxHandle {
  let revoked = false;
  let misuse: Error | undefined;
  // Sequelize runs its statements on the pg client that it finds in the transaction.
  const { connection, queryRunner } = Object(transaction);
  const client = connection && isPgClient(connection) ? connectionHandle(connection) : undefined;

  const check = (method: string, argument: unknown) => {
    if (revoked) throw new Error(ENDED);
    // TypeORM goes on in autocommit after its rollbackTransaction().
    if (queryRunner?.isTransactionActive === false || endsTransaction(sqlIn(method, argument))) {
      misuse = new Error(ENDED_BY_HANDLER);
    }
    if (misuse) throw misuse;
  };
  const nested = (argument: unknown) =>
    typeof argument === "function" ? (tx: object) => argument(standIn(tx)) : argument;
  // A method is called on the real object, since a stand-in lacks its private fields.
  const standIn = (target: object, owner?: object, method = ""): object =>
    new Proxy(target, {
      get(_, key) {
        const value = Reflect.get(target, key);
        if (owner || key === "constructor" || isFrozen(target, key)) return value;
        if (client && value === connection) return client.tx;
        if (queryRunner && value === queryRunner) return standIn(queryRunner);
        return typeof value === "function" ? standIn(value, target, String(key)) : value;
      },
      apply(_, self, args) {
        check(method, args[0]);
        const given = NESTS.test(method) ? args.map(nested) : args;
        const result = Reflect.apply(target as () => object, owner ?? self, given);
        // Kysely runs raw SQL on the transaction's executor.
        return method === "getExecutor" ? standIn(result) : result;
      },
    });
  return {
    tx: standIn(transaction),
    revoke: () => {
      revoked = true;
      client?.revoke();
    },
    settle: async () => {
      await client?.settle();
      if (misuse) throw misuse;
    },
  };
}

/** A proxy has to give the true value of a property that can never change. */
function isFrozen(target: object, key: string | symbol): boolean {
  const property = Object.getOwnPropertyDescriptor(target, key);
  return property?.configurable === false && property.writable === false;
}
