/*
 * Gets the events of an answer or a board, without using up the browser's connections.
 *
 * Over HTTP/1.1 all tabs of a site share six.  So only a few tabs keep theirs
 * open, each holding a Web Lock.  The others take turns to look in briefly, and
 * there is always a connection left for Stop.
 */

const LASTING_CONNECTIONS = 4;
const LOOK_MS = 150;
const PAUSE_MS = 300;

/**
 * @typedef {object} Listener
 * @property {(after: string, lasting: boolean) => void} opened
 * @property {(type: string, id: string, value: any) => void} received
 * @property {() => void} broke
 */

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Pass on the events after an id, until the signal.
 * @param {string} url @param {string} after @param {Listener} listener @param {AbortSignal} signal
 */
export async function follow(url, after, listener, signal) {
  /** @param {boolean} lasting @returns {Promise<boolean>} true, when the connection is over */
  const connect = (lasting) =>
    new Promise((resolve) => {
      if (signal.aborted) return resolve(true);
      const events = new EventSource(`${url}?after=${after}`);
      const close = () => {
        events.close();
        signal.removeEventListener("abort", close);
        resolve(true);
      };
      signal.addEventListener("abort", close);
      events.addEventListener("open", () => {
        listener.opened(after, lasting);
        if (!lasting) setTimeout(close, LOOK_MS);
      });
      for (const type of ["start", "message", "end", "gone"]) {
        events.addEventListener(type, ({ data, lastEventId }) => {
          after = lastEventId || after;
          if (type !== "start") listener.received(type, after, JSON.parse(data));
        });
      }
      // A browser reconnects by itself, unless it was refused: by a proxy, for one.
      events.addEventListener("error", () => {
        listener.broke();
        if (!lasting || events.readyState === EventSource.CLOSED) close();
      });
    });

  while (!signal.aborted) {
    let served = false;
    for (let n = 0; n < LASTING_CONNECTIONS && !served; n++) {
      const options = { ifAvailable: true };
      served = await navigator.locks.request(`lasting ${n}`, options, (lock) =>
        lock ? connect(true) : false,
      );
    }
    if (!served) await navigator.locks.request("brief", () => connect(false));
    await sleep(PAUSE_MS);
  }
}
