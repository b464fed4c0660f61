/* The scenarios that all clients share. */
import { readdirSync, readFileSync } from "node:fs";
import { mock } from "node:test";
import { runScenario } from "./scenario.mjs";
import { Server, slowTest, test } from "./support.mjs";

const FOLDER = new URL("../../scenarios/", import.meta.url);
const server = await Server.shared();
// Workers log each failure, and the scenarios cause many.
mock.method(console, "error", () => {});

for (const file of readdirSync(FOLDER).filter((name) => name.endsWith(".json"))) {
  const scenarios = JSON.parse(readFileSync(new URL(file, FOLDER), "utf8"));
  for (const [name, scenario] of Object.entries(scenarios)) {
    const { steps = scenario, slow, only = ["node"] } = scenario;
    if (!only.includes("node")) continue;
    (slow ? slowTest : test)(`${file}: ${name}`, () => runScenario(server, steps));
  }
}
