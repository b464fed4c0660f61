/* The protocol's own suite, for vitest.  conformance.test.mjs runs it. */
import { runConformanceTests } from "@durable-streams/server-conformance-tests";

// Its "subscriptions" option stays off: we have none, and one of those tests names another host.
runConformanceTests({ baseUrl: process.env.SERVER_URL });
