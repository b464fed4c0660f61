// Print a stream's text as it arrives: node tail.mjs STREAM.  Connects by PG* variables.
import { StreamReader } from "./stream-reader.mjs";

const [stream = ""] = process.argv.slice(2);

const reader = new StreamReader();
try {
  for await (const entry of reader.follow(stream)) {
    if (entry.endStatus === null) process.stdout.write(entry.data ?? "");
    else console.log(` [${entry.endStatus}]`);
  }
} finally {
  await reader.close();
}
