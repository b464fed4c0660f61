// Print a stream's text as it arrives: node tail.mjs STREAM.  Connects by PG* variables.
import { Streams } from "pg-streams";

const [stream = ""] = process.argv.slice(2);

const streams = new Streams();
try {
  for await (const entry of streams.follow(stream)) {
    if (entry.endStatus === null) process.stdout.write(entry.data ?? "");
    else console.log(` [${entry.endStatus}]`);
  }
} finally {
  await streams.close();
}
