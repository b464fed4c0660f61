/* "make serve". */
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { assert, eventually, pgStreams, sleep, slowTest, start } from "../support.mjs";

slowTest("the commands that it prints work, and it leaves nothing behind", async () => {
  const program = fileURLToPath(new URL("../../run", import.meta.url));
  const demo = start([], { program, env: { ...process.env, PORT: "0" } });
  while (!demo.out.includes("Ctrl-C") && demo.exitCode === null) await sleep(100);
  const [curls, others] = demo.out.match(/(^ {2}.*\n)+/gm) ?? assert.fail(demo.err);

  const second = start(["-ec", curls], { program: "bash" });
  await eventually(() => second.out.includes('data: "Hello"'));
  assert.match(second.out, /^Hello\nevent: start\n/);
  assert.equal(
    (await pgStreams(["-ec", others], { program: "bash" })).out.split("\n\n")[1],
    "Hello\nfrom SQL\n",
  );
  await eventually(() => second.out.includes('data: "from SQL"'));

  demo.kill("SIGINT");
  assert.equal(await demo.ended, 130);
  assert.equal(await second.ended, 0);
  assert.ok(!existsSync(others.match(/PGHOST=(\S+)/)[1]));
});
