/* The Debian package, unpacked outside the checkout and run as its service would be. */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import {
  assert,
  eventually,
  mint,
  run,
  SECRET,
  Server,
  slowTest,
  start,
  WORK,
} from "../support.mjs";

const REPO = fileURLToPath(new URL("../../..", import.meta.url));
const server = await Server.shared();

slowTest("the package has a manual page and a unit, whose command serves", async () => {
  const { stdout } = await run(".ci/package", ["deb"], { cwd: REPO });
  const deb = REPO + stdout.match(/^build\/pg-streams_.*\.deb$/m)[0];
  const root = `${WORK}/root`;
  await run("dpkg-deb", ["--raw-extract", deb, root]);
  const read = (path) => readFileSync(root + path, "utf8");
  assert.match(read("/DEBIAN/control"), /^Depends: .*libpq5/m);
  assert.doesNotMatch(read("/DEBIAN/control"), /^Depends: .*(postgresql|node)/m);
  assert.equal(read("/DEBIAN/conffiles"), "/etc/default/pg-streams\n");
  assert.match(read("/DEBIAN/postinst"), /systemd-sysusers/);
  assert.match(read("/DEBIAN/prerm"), /stop .pg-streams.service/);
  assert.match(
    (await run("zcat", [`${root}/usr/share/man/man1/pg_streams.1.gz`])).stdout,
    /^\.TH PG_STREAMS/,
  );

  const { stdout: units } = await run("find", [root, "-name", "pg-streams.service"]);
  const unit = readFileSync(units.trim(), "utf8");
  const [, user] = unit.match(/^User=(.*)/m);
  assert.match(read("/usr/lib/sysusers.d/pg-streams.conf"), new RegExp(`^u ${user} `));
  await server.rows(`CREATE ROLE ${user} LOGIN; SELECT stream_grant('${user}', 'read')`);
  await server.append("greeting", "Hello");

  const credentials = `${WORK}/credentials`;
  mkdirSync(credentials);
  writeFileSync(`${credentials}/${unit.match(/^LoadCredential=(\w+):/m)[1]}`, `${SECRET}\n`);
  const script = `set -a; . ${root}${unit.match(/^EnvironmentFile=(.*)/m)[1]}; OPTIONS="$OPTIONS --listen 127.0.0.1:0"
    cd /; exec ${root}${unit.match(/^ExecStart=(.*)/m)[1]}`;
  const service = start(["-c", script], {
    program: "sh",
    config: { ...server.config, user },
    env: { PG_STREAMS_SECRET: undefined, CREDENTIALS_DIRECTORY: credentials },
  });
  const [, url] = await eventually(() => service.err.match(/listening on (\S+)\n/));
  assert.equal(await (await fetch(`${url}/v1/stream/greeting?token=${mint()}`)).text(), "Hello");
  service.kill("SIGTERM");
  assert.equal(await service.ended, 0);
});
