export type { Transaction } from "./database/tx.js";
export { StreamError } from "./errors.js";
export type { Duration, Milliseconds } from "./input/duration.js";
export type { Start } from "./read/cursor.js";
export type { Entry } from "./read/entry.js";
export type { SseOptions } from "./read/events.js";
export type { FollowOptions } from "./read/follower.js";
export type { ReadOptions, StreamInfo } from "./read/lookups.js";
export { StreamReader } from "./stream-reader.js";
export {
  type AppendOptions,
  type EndOptions,
  type Handler,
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
  RetryLater,
  type TransactionFunction,
  type WorkOptions,
} from "./work/options.js";
export type { Worker } from "./work/worker.js";
export type { Output } from "./write/producer.js";
