/*
 * How each library does what the tests of transactions need, on the db of its recipe.
 *
 *   transaction(run)   opens a transaction
 *   execute(tx, text)  runs a statement in it, and gives its rows
 *   nest(tx, run)      opens a transaction within it, where the library can
 *   commit(tx)         commits it early, where the library can
 *   pool               is what users mistake for a transaction
 */
import { sql as drizzleSql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/postgres-js";
import { sql as kyselySql } from "kysely";
import { recipe } from "./support.mjs";

const onDrizzle = (db) => ({
  transaction: (run) => db.transaction(run),
  execute: (tx, text) => tx.execute(drizzleSql.raw(text)).then((result) => result.rows ?? result),
  nest: (tx, run) => tx.transaction(run),
  close: () => db.$client.end(),
});

const LIBRARIES = {
  pg: ({ db, transaction }) => ({
    transaction,
    execute: async (tx, text) => (await tx.query(text)).rows,
    close: () => db.end(),
  }),
  "postgres.js": ({ db }) => ({
    transaction: (run) => db.begin(run),
    execute: (tx, text) => tx.unsafe(text),
    nest: (tx, run) => tx.savepoint(run),
    close: () => db.end(),
  }),
  Drizzle: ({ db }) => onDrizzle(db),
  Knex: ({ db }) => ({
    transaction: (run) => db.transaction(run),
    execute: async (tx, text) => (await tx.raw(text)).rows,
    nest: (tx, run) => tx.transaction(run),
    commit: (tx) => tx.commit(),
    close: () => db.destroy(),
  }),
  Kysely: ({ db }) => ({
    transaction: (run) => db.transaction().execute(run),
    execute: async (tx, text) => (await kyselySql.raw(text).execute(tx)).rows,
    close: () => db.destroy(),
  }),
  TypeORM: ({ db }) => ({
    transaction: (run) => db.transaction(run),
    execute: (tx, text) => tx.query(text),
    nest: (tx, run) => tx.transaction(run),
    commit: (tx) => tx.queryRunner.commitTransaction(),
    pool: db.manager,
    close: () => db.destroy(),
  }),
  Sequelize: ({ db }) => ({
    transaction: (run) => db.transaction(run),
    execute: async (transaction, text) => (await db.query(text, { transaction }))[0],
    nest: (transaction, run) => db.transaction({ transaction }, run),
    commit: (tx) => tx.commit(),
    close: () => db.close(),
  }),
  Prisma: ({ db }) => ({
    transaction: (run) => db.$transaction(run, { timeout: 60_000 }),
    execute: (tx, text) => tx.$queryRawUnsafe(text),
    nest: (tx, run) => tx.$transaction(run),
    close: () => db.$disconnect(),
  }),
};

export const libraries = {};
for (const [name, describe] of Object.entries(LIBRARIES)) {
  const module = await recipe(name.toLowerCase().replace(".js", ""));
  libraries[name] = { recipe: module, pool: module.db, ...describe(module) };
}

const onPostgresJs = drizzle(process.env.DATABASE_URL);
libraries["Drizzle on postgres.js"] = { pool: onPostgresJs, ...onDrizzle(onPostgresJs) };
