// State that comes from outside the views: the time, the window, and requests.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
import { RequestError, get } from "./api.js";
import { now } from "./clock.js";
import { useSession } from "./session.js";

/** A list that is slow to make is asked for less often, so that an open console costs the server little. */
const PAUSE_PER_WORK = 10;
const LONGEST_PAUSE_MS = 30_000;
const HIDDEN_SLOWDOWN = 5;

/** Sends `change` after an action, which any list may have to show. */
const changes = new EventTarget();

export function announceChange() {
  changes.dispatchEvent(new Event("change"));
}

/**
 * @param {EventTarget} target
 * @param {string} type
 * @param {(event: Event) => void} listener
 */
export function useListener(target, type, listener) {
  const latest = useRef(listener);
  latest.current = listener;
  // Before the browser paints, or an event that comes just after the first draw would be missed.
  useLayoutEffect(() => {
    const call = (/** @type {Event} */ event) => latest.current(event);
    target.addEventListener(type, call);
    return () => target.removeEventListener(type, call);
  }, [target, type]);
}

export function useIsVisible() {
  const [isVisible, setIsVisible] = useState(!document.hidden);
  useListener(document, "visibilitychange", () => setIsVisible(!document.hidden));
  return isVisible;
}

/**
 * The server's time. The view is drawn again after each period.
 * @param {number | undefined} periodMs Without one, nothing ticks.
 */
export function useNow(periodMs) {
  const [, setTicks] = useState(0);
  useEffect(() => {
    if (periodMs === undefined) return undefined;
    const timer = setInterval(() => setTicks((ticks) => ticks + 1), periodMs);
    return () => clearInterval(timer);
  }, [periodMs]);
  return now();
}

/**
 * What a route gives. It never holds what another route gave, and is read again when the server is back.
 * @template T
 * @param {string | undefined} route Without one, nothing is read.
 * @param {{everyMs?: number, version?: unknown}} [options] It is read again that often, and for each new version.
 * @returns {{value?: T, error?: RequestError}}
 */
export function useResource(route, { everyMs, version } = {}) {
  const { isLost } = useSession();
  const isVisible = useIsVisible();
  const [loaded, setLoaded] = useState(/** @type {{route?: string, value?: T, error?: RequestError}} */ ({}));
  const [changeCount, setChangeCount] = useState(0);
  useListener(changes, "change", () => everyMs && setChangeCount(changeCount + 1));

  useEffect(() => {
    if (route === undefined || isLost) return undefined;
    const reading = new AbortController();
    let timer = 0;
    let lastDuration = 0;
    const read = async () => {
      const started = performance.now();
      const found = await get(route, reading.signal).then(
        (value) => ({ value, error: undefined }),
        (error) => ({ error }),
      );
      if (reading.signal.aborted) return;
      setLoaded((before) => ({ ...(before.route === route && before), route, ...found }));
      const period = everyMs ?? (found.error?.isOutage ? 2000 : undefined);
      if (period === undefined) return;
      // One slow answer may be the network's fault, so it takes two in a row.
      const duration = performance.now() - started;
      const work = Math.min(duration, lastDuration);
      lastDuration = duration;
      const pause = Math.max(period, Math.min(work * PAUSE_PER_WORK, LONGEST_PAUSE_MS));
      timer = setTimeout(read, document.hidden ? pause * HIDDEN_SLOWDOWN : pause);
    };
    read();
    return () => {
      reading.abort();
      clearTimeout(timer);
    };
  }, [route, isLost, everyMs, version, changeCount, Boolean(everyMs) && isVisible]);

  return loaded.route === route ? loaded : {};
}

/**
 * @typedef {object} Action
 * @property {(work: () => Promise<unknown>) => Promise<boolean>} run Says whether it succeeded. It does nothing while
 *   the action is blocked.
 * @property {boolean} isBlocked Whether it is under way, or the server is away.
 * @property {string} problem
 * @property {() => void} forget Clears the problem.
 */

/** @returns {Action} Something that a person makes the server do, once at a time. */
export function useAction() {
  const { isLost } = useSession();
  const [state, setState] = useState({ isBusy: false, problem: "" });
  // A second click can come before the view is drawn again.
  const lock = useMemo(() => ({ isHeld: false }), []);

  /** @type {Action["run"]} */
  const run = async (work) => {
    if (lock.isHeld || isLost) return false;
    lock.isHeld = true;
    setState({ isBusy: true, problem: "" });
    const problem = await work().then(() => "", describeFailure);
    lock.isHeld = false;
    setState({ isBusy: false, problem });
    announceChange();
    return !problem;
  };
  const forget = () => setState((before) => (before.problem ? { ...before, problem: "" } : before));
  return { run, isBlocked: state.isBusy || isLost, problem: state.problem, forget };
}

/** @param {Error} error */
function describeFailure(error) {
  const isUnknown = error instanceof RequestError && error.status === 0;
  return isUnknown ? "The server did not answer, so this may or may not have been done." : error.message;
}

/**
 * False for a moment after `layout` has changed. A button that has just appeared or moved may be under a pointer
 * that was aimed at another.
 * @param {string} layout
 */
export function useIsSettled(layout) {
  const [settled, setSettled] = useState(/** @type {string | undefined} */ (undefined));
  useEffect(() => {
    setSettled(undefined);
    const timer = setTimeout(() => setSettled(layout), 600);
    return () => clearTimeout(timer);
  }, [layout]);
  return settled === layout;
}
