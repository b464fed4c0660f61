// The Durable Streams reference server, on its file store in the folder given.  Prints its URL.
import { DurableStreamTestServer, FileBackedStreamStore } from "@durable-streams/server";

// It reports each slow request, and nobody reads that.
console.info = () => {};

// With its default of 100 open files, concurrent appends to 512 streams fail with 404.
const server = new DurableStreamTestServer({ host: "127.0.0.1", port: 0 });
server.store = new FileBackedStreamStore({ dataDir: process.argv[2], maxFileHandles: 1024 });
console.error(`listening on ${await server.start()}`);
