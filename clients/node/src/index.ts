export type { Transaction } from "./database/tx.js";
export { StreamError } from "./errors.js";
export type { Duration, Milliseconds } from "./input/duration.js";
export type { Start } from "./read/cursor.js";
export type { Entry, FeedEntry } from "./read/entry.js";
export type { SseOptions } from "./read/events.js";
export type { FollowOptions } from "./read/follower.js";
export type { ReadOptions, StreamInfo } from "./read/lookups.js";
export type { Prefix, PrefixStart } from "./read/prefix-cursor.js";
export { StreamReader } from "./stream-reader.js";
export {
  type AppendOptions,
  type EndOptions,
  type FeedOptions,
  type Handler,
  type ProjectHandler,
  type ScheduleOptions,
  type StreamSettings,
  Streams,
  type StreamsOptions,
  type StreamsOptions as StreamReaderOptions,
} from "./streams.js";
export type { ClaimedEntry } from "./work/group.js";
export {
  GiveUp,
  PauseGroup,
  type ProjectOptions,
  RetryLater,
  type TransactionFunction,
  type WorkOptions,
} from "./work/options.js";
export type { Projection } from "./work/projection.js";
export type { Worker } from "./work/worker.js";
export type { Output } from "./write/producer.js";
