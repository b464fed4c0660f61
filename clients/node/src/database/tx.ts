/*
 * Runs a statement in a transaction of the user's library.
 *
 * The package depends on none of these libraries, and tells their transactions by
 * shape.  Each shape leaves out the library's pool, on which a statement would
 * commit by itself.  Parameters are strings, arrays of strings or null, and the
 * result is one text, because that is all that the libraries treat alike.
 */
import pg from "pg";
import { isFromServer } from "../errors.js";
import { type Check, wrongType } from "../input/checks.js";

/** A transaction of pg, postgres.js, Drizzle, Knex, Kysely, TypeORM, Sequelize or Prisma. */
export type Transaction = object;

/** A statement whose only column, if it has one, is a text named "value". */
export interface Statement {
  text: string;
  values?: (string | string[] | null)[];
}

/** Runs a statement, and gives the value of its first row. */
export type Send = (statement: Statement) => Promise<string>;

// biome-ignore lint/suspicious/noExplicitAny: the libraries' types are not available here.
type Foreign = any;
type Run = (text: string, values: unknown[]) => Promise<{ value: string }[] | undefined>;

export function isPgClient(tx: Foreign): tx is pg.Client {
  return typeof tx.query === "function" && "connectionParameters" in tx;
}

/** Drizzle's transaction holds its driver's, and so does a Drizzle made on one connection. */
export function driverOf(tx: Foreign): Foreign {
  return "dialect" in tx && tx.session?.client ? tx.session.client : tx;
}

function runnerOf(tx: Foreign): Run | undefined {
  // A Prisma client answers to any property, so it is told from its transaction first.
  if (tx.$queryRawUnsafe) {
    return tx.$connect ? undefined : (text, values) => tx.$queryRawUnsafe(text, ...values);
  }
  if (isPgClient(tx)) return async (text, values) => (await tx.query(text, values)).rows;
  // postgres.js
  if (tx.unsafe && tx.savepoint) return (text, values) => tx.unsafe(text, values);
  // Kysely
  if (tx.isTransaction && tx.executeQuery) {
    return async (sql, parameters) => {
      const query = { kind: "RawNode", sqlFragments: [sql], parameters: [] };
      return (await tx.executeQuery({ sql, parameters, query, queryId: { queryId: "" } })).rows;
    };
  }
  // Knex
  if (tx.isTransaction && tx.raw) {
    return async (text, values) => {
      const bindings: unknown[] = [];
      const sql = replaceParameters(text.replaceAll("?", "\\?"), (index) => {
        bindings.push(values[index]);
        return "?";
      });
      return (await tx.raw(sql, bindings)).rows;
    };
  }
  // TypeORM, as an EntityManager or a QueryRunner
  if ((tx.queryRunner ?? tx).isTransactionActive) return (text, values) => tx.query(text, values);
  // Sequelize
  if (tx.sequelize && tx.afterCommit) {
    return (text, bind) => tx.sequelize.query(text, { bind, transaction: tx, type: "SELECT" });
  }
  return undefined;
}

/** Check for a transaction, and return the function that runs statements in it. */
export const checkTx: Check<Send> = (tx, name) => {
  const run = Object(tx) === tx && runnerOf(driverOf(tx));
  if (!run) {
    const libraries = "postgres.js, Drizzle, Knex, Kysely, TypeORM, Sequelize or Prisma";
    const error = wrongType(name, `a pg connection, or an open transaction of ${libraries}`, tx);
    throw new TypeError(`${error.message}; a pool would commit each statement by itself`);
  }
  return async ({ text, values = [] }) => {
    try {
      return (await run(text, values))?.[0]?.value as string;
    } catch (error) {
      throw unwrap(error);
    }
  };
};

/** Return the server's error inside a library's, or else the library's. */
export function unwrap(error: Foreign): unknown {
  const prisma = error?.meta?.driverAdapterError?.cause ?? error?.meta;
  const code = prisma?.originalCode ?? prisma?.code;
  if (/^[0-9A-Z]{5}$/.test(code)) {
    const wrapped = new Error(prisma.originalMessage ?? prisma.message, { cause: error });
    return Object.assign(wrapped, { code, severity: "ERROR", detail: prisma.detail });
  }
  return [error?.driverError, error?.original, error?.cause].find(isFromServer) ?? error;
}

/** Replace each $n of one of our own statements, except inside a quoted name. */
function replaceParameters(text: string, replace: (index: number) => string): string {
  return text.replace(/"[^"]*"|\$(\d+)/g, (quoted, n) => (n ? replace(n - 1) : quoted));
}

/** Write a statement's parameters into its text, so that it can share a round trip with others. */
export function inline({ text, values = [] }: Statement): string {
  return replaceParameters(text, (index) => {
    const value = values[index];
    return value === null ? "NULL" : pg.escapeLiteral(String(value));
  });
}
