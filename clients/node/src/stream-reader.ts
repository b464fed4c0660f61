/* A client that can only follow. */
import type { Target } from "./database/target.js";
import { checkOptions } from "./input/checks.js";
import { CLIENT_OPTIONS, Streams, type StreamsOptions } from "./streams.js";

/** Follows streams, and nothing else.  It takes the options of Streams; timeoutMs is 30 s. */
export class StreamReader {
  readonly follow: Streams["follow"];
  readonly close: () => Promise<void>;

  constructor(target?: Target, options?: StreamsOptions) {
    const checked = checkOptions("the reader", options, CLIENT_OPTIONS);
    const streams = new Streams(target, { timeoutMs: 30_000, ...checked });
    this.follow = streams.follow.bind(streams);
    this.close = () => streams.close();
  }
}
