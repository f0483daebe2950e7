// Keeps a thread's state up with its stream of events.

/** @import { Overview, ThreadEvent } from "../types.js" */
/** @import { Thread } from "../state/types.js" */
/** @import { RequestError } from "./api.js" */

import { useEffect, useMemo, useState } from "../vendor/hooks.js";
import { dropUnfinished, emptyThread, fold } from "../state/fold.js";
import { stream, threadRoute } from "./api.js";
import { announceChange, useIsVisible } from "./hooks.js";
import { useSession } from "./session.js";

const RETRY_MS = 1000;

class Follower {
  /**
   * Absent until the thread's past has come, so that no half of it is shown.
   * @type {{thread: Thread, overview: Overview} | undefined}
   */
  shown;
  isConnected = false;
  /** @type {RequestError | undefined} */
  error;

  #route;
  #onChange;
  #thread = emptyThread();
  #lastId = "";

  /**
   * @param {string} id
   * @param {() => void} onChange
   */
  constructor(id, onChange) {
    this.#route = threadRoute(id, "events");
    this.#onChange = onChange;
  }

  /** Reads the thread from its start at the next connection. A server that was away may have another store. */
  startOver() {
    this.#thread = emptyThread();
    this.#lastId = "";
    this.isConnected = false;
  }

  /** @param {AbortSignal} signal */
  async follow(signal) {
    while (!signal.aborted) {
      const connection = new AbortController();
      const options = { lastId: this.#lastId, signal: AbortSignal.any([signal, connection.signal]) };
      dropUnfinished(this.#thread);
      /** @type {(frame: ThreadEvent | Overview, id: string) => void} */
      const take = (frame, id) => {
        if (connection.signal.aborted) return;
        if (frame.type !== "thread") this.#takeEvent(frame, id);
        else if (this.#isOtherThread(frame)) connection.abort();
        else this.#takeOverview(frame);
      };
      const error = await stream(this.#route, options, take).catch((cause) => cause);
      if (signal.aborted) return;
      this.error = error?.status ? error : undefined;
      this.startOver();
      this.#onChange();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /**
   * @param {ThreadEvent} event
   * @param {string} id
   */
  #takeEvent(event, id) {
    fold(this.#thread, event);
    this.#lastId = id;
    if (this.isConnected) this.#onChange();
  }

  /**
   * Whether the thread was deleted while the tab was hidden, and another has its id.
   * @param {Overview} overview
   */
  #isOtherThread(overview) {
    return this.shown?.thread === this.#thread && this.shown.overview.created !== overview.created;
  }

  /** @param {Overview} overview */
  #takeOverview(overview) {
    if (this.shown && this.shown.overview.status !== overview.status) announceChange();
    this.shown = { thread: this.#thread, overview };
    this.isConnected = true;
    this.error = undefined;
    this.#onChange();
  }
}

/**
 * The view is drawn again at most once a frame.
 * @param {string} id
 * @returns {Pick<Follower, "shown" | "isConnected" | "error">}
 */
export function useThread(id) {
  const { isLost } = useSession();
  const isVisible = useIsVisible();
  const [, setFrame] = useState(0);
  const follower = useMemo(() => {
    let frame = 0;
    const draw = (/** @type {number} */ time) => {
      frame = 0;
      setFrame(time);
    };
    return new Follower(id, () => (frame ||= requestAnimationFrame(draw)));
  }, [id]);

  useEffect(() => {
    if (isLost) follower.startOver();
    // A browser has six connections to a server for all its tabs, so a hidden one gives its stream up.
    if (isLost || !isVisible) return undefined;
    const following = new AbortController();
    follower.follow(following.signal);
    return () => {
      following.abort();
      follower.isConnected = false;
    };
  }, [follower, isLost, isVisible]);

  return { shown: follower.shown, isConnected: follower.isConnected && !isLost, error: follower.error };
}
