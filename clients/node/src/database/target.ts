/* Turns what the user connects to into a pg config.  No message here quotes a URL. */
import pg from "pg";
import { isPlainObject, wrongType } from "../input/checks.js";

/** A URL, a pg config or a pool.  What it leaves out comes from the PG* variables. */
export type Target = string | pg.PoolConfig | pg.Pool;

export function isPool(target: unknown): target is pg.Pool {
  return "totalCount" in Object(target);
}

/** ownOptions are the names of the client's options, which pg would ignore in its config. */
export function configOf(target: Target, ownOptions: string[]): pg.PoolConfig {
  if (typeof target === "string") return { connectionString: checkUrl(target) };
  if (!isPool(target) && !isPlainObject(target)) {
    throw wrongType("the target", "a URL, a pg config or a pg.Pool", target);
  }
  const config: pg.PoolConfig = isPool(target) ? target.options : target;
  const misplaced = isPool(target) ? undefined : ownOptions.find((name) => name in config);
  if (misplaced) throw new TypeError(`${misplaced} belongs in the options, after the target`);
  if ("url" in config && !config.connectionString && !config.host) {
    throw new TypeError('a pg config has no "url": write connectionString');
  }
  const connectionString = config.connectionString && checkUrl(config.connectionString);
  // A pool hides the password from copying.
  const checked = { ...config, connectionString, password: config.password };
  checkParses(checked);
  return checked;
}

/**
 * pg takes any text for a URL, and what it cannot place ends up in the name of the
 * host or the database.  A password would then be sent astray, and shown in errors.
 */
function checkUrl(text: string): string {
  const url = text.trim();
  if (!/^([\w+]+:\/\/|socket:|\/|$)/.test(url)) {
    throw new TypeError("Invalid URL: write postgresql://user:password@host:port/database");
  }
  if (/^[\w+]+:\/\/[^/?#@]*:[^/?#@]*(\/[^?@]*|#[^@]*|\?[^=@]*)@/.test(url)) {
    throw new TypeError("Invalid URL: percent-encode any /, ? or # in the password");
  }
  checkParses({ connectionString: url });
  return url;
}

/** Throw now for what pg would throw at each try to connect. */
function checkParses(config: pg.ClientConfig): void {
  let port: number;
  try {
    ({ port } = new pg.Client({ connectionString: config.connectionString, port: config.port }));
  } catch (error) {
    // The error of the URL parser carries its input, so only its message is passed on.
    throw new TypeError((error as Error).message);
  }
  if (!(port > 0 && port < 65_536)) throw new RangeError("the port must be from 1 to 65535");
}
