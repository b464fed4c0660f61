/* Sends Server-Sent Events over Node's HTTP/1 and HTTP/2, Fastify, or as a web Response. */
import type { IncomingHttpHeaders, ServerResponse } from "node:http";
import type { Http2ServerResponse, Http2Session } from "node:http2";
import type { Server, Socket } from "node:net";
import { wrongType } from "../input/checks.js";
import { Condition } from "../timing.js";
import { Events } from "./events.js";
import type { Readers } from "./reader.js";

/** A request of Node's, Express or Fastify. */
export interface SseRequest {
  headers: IncomingHttpHeaders;
  method?: string;
}

interface FastifyReply {
  raw: ServerResponse | Http2ServerResponse;
  hijack(): unknown;
  getHeaders(): object;
}

/** A response of Node's or Express, or a reply of Fastify's. */
export type SseResponse = ServerResponse | Http2ServerResponse | FastifyReply;

const HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no",
};

/** A server emits no event when its close() is called, so each response looks this often. */
const SHUTDOWN_CHECK_MS = 500;

function headersOf(status: number): Record<string, string> {
  return status === 200 ? HEADERS : { "cache-control": "no-store" };
}

/** One response of Node's.  Those of HTTP/2 have the methods used here, and a stream. */
class Outlet {
  #response: ServerResponse & { stream?: Http2ServerResponse["stream"] };
  #socket: Socket | null;
  #session: Http2Session | undefined;
  /** The server, if it was listening when the request came. */
  #server: Server | undefined;
  #closed = false;
  #writable = new Condition();

  constructor(response: ServerResponse | Http2ServerResponse, onClose: () => void) {
    this.#response = response as ServerResponse;
    this.#socket = response.socket;
    const server: Server | undefined = Object(this.#socket).server;
    this.#server = server?.listening ? server : undefined;
    // An HTTP/2 stream that is reset while a write is pending does not close by itself.
    const { stream } = this.#response;
    this.#session = stream?.session;
    stream?.once("aborted", () => stream.destroy());
    response.on("drain", () => this.#writable.wakeAll());
    response.once("close", () => {
      this.#closed = true;
      this.#writable.wakeAll();
      onClose();
    });
  }

  /** Whether the client has left. */
  get closed(): boolean {
    return this.#closed || (this.#response.stream ?? this.#response).destroyed;
  }

  get serverIsClosing(): boolean {
    return this.#server !== undefined && !this.#server.listening;
  }

  writeHead(status: number, headers: object): void {
    this.#response.writeHead(status, { ...headers, ...headersOf(status) });
  }

  /** Returns a promise if the caller has to wait for the client. */
  write = (text: string): Promise<void> | undefined => {
    if (this.closed || this.#response.write(text) || this.closed) return undefined;
    return this.#writable.wait();
  };

  /** Drop the connection if the client is not taking what was written. */
  dropIfStalled(): void {
    // Without an error, an HTTP/2 client would take the reset for a normal end, and stay.
    if (this.#response.writableLength > 0) this.#response.destroy(new Error("shutting down"));
  }

  /** End the response.  A closing server also needs the connection to end. */
  end(): void {
    if (!this.closed) this.#response.end();
    if (!this.serverIsClosing) return;
    if (this.#session) this.#session.close();
    else this.#socket?.destroySoon();
  }
}

export async function sendEvents(
  readers: Readers,
  target: unknown,
  request: SseRequest,
  response: SseResponse,
  options: unknown,
): Promise<void> {
  const reply = "hijack" in Object(response) ? (response as FastifyReply) : undefined;
  const raw = reply?.raw ?? (response as ServerResponse);
  if (!request?.headers) throw wrongType("the request", "one of Node's or Fastify's", request);
  if (!raw?.writeHead) throw wrongType("the response", "one of Node's or Fastify's", response);

  const events = new Events(readers, target, request.headers["last-event-id"], options);
  reply?.hijack();
  const outlet = new Outlet(raw, () => events.close());
  const shutdownCheck = setInterval(() => {
    if (!outlet.serverIsClosing && !readers.streams.closed) return;
    events.close();
    outlet.dropIfStalled();
  }, SHUTDOWN_CHECK_MS).unref();
  try {
    const status = await events.status();
    if (outlet.closed) return;
    // Fastify keeps the headers of its plugins, such as those for CORS, apart from Node's.
    outlet.writeHead(status, reply?.getHeaders() ?? {});
    if (status !== 200 || request.method === "HEAD") return;
    for (;;) {
      const text = await events.next(outlet.write);
      if (text === null) return;
      await outlet.write(text);
    }
  } finally {
    clearInterval(shutdownCheck);
    events.close();
    outlet.end();
  }
}

export async function eventsResponse(
  readers: Readers,
  target: unknown,
  request: Request,
  options: unknown,
): Promise<Response> {
  if (!request?.headers?.get) throw wrongType("the request", "a web Request", request);
  const events = new Events(readers, target, request.headers.get("last-event-id"), options);
  request.signal.addEventListener("abort", () => events.close());
  if (request.signal.aborted) events.close();
  const status = await events.status();
  if (status !== 200 || request.method === "HEAD") {
    events.close();
    return new Response(null, { status, headers: headersOf(status) });
  }
  let cancelled = false;
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const send = (text: string) => controller.enqueue(Buffer.from(text));
      const text = await events.next(send);
      // Naming the request here keeps it, and so its signal, from being collected.
      if (text !== null && !cancelled && !request.signal.aborted) return send(text);
      events.close();
      if (!cancelled) controller.close();
    },
    cancel() {
      cancelled = true;
      events.close();
    },
  });
  return new Response(body, { headers: HEADERS });
}
