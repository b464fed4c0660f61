/* All of the Durable Streams conformance suite that is not about forks, unchanged. */
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { assert, run, Server, serve, slowTest, WORK } from "../support.mjs";

const database = await Server.shared();
const here = (path) => fileURLToPath(new URL(path, import.meta.url));

slowTest("the 250 tests of the conformance suite pass", async () => {
  // The suite sends no tokens, and this origin only as a header's value.
  const options = ["--no-auth", "--long-poll-timeout", "500 ms"];
  const server = await serve(database.config, [...options, "--cors-origin", "https://example.com"]);
  const report = `${WORK}/conformance.json`;
  const args = ["run", "conformance.spec", "-t", "^(?!Fork)", "--no-cache", "--reporter=json"];
  // One test makes 100,000 assertions, which on a busy machine outlast the default limit.
  args.push(`--outputFile=${report}`, "--testTimeout=30000");
  await run(here("../node_modules/.bin/vitest"), args, {
    cwd: here("."),
    env: { ...process.env, SERVER_URL: server.url },
  }).catch((error) => assert.equal(error.code, 1, error.message));

  const results = JSON.parse(readFileSync(report, "utf8")).testResults[0].assertionResults;
  const failures = results
    .filter(({ status }) => status === "failed")
    .map(({ fullName, failureMessages }) => `${fullName}: ${failureMessages[0].slice(0, 500)}`);
  assert.deepEqual(failures, []);
  assert.equal(results.filter(({ status }) => status === "passed").length, 250);
});
