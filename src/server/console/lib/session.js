// Who is signed in, and whether the server is there. One request, made again and again, tells both.

import { createContext } from "../vendor/preact.js";
import { useContext, useEffect, useState } from "../vendor/hooks.js";
import { RequestError, faults, send, token } from "./api.js";
import { setClock } from "./clock.js";
import { clearDrafts } from "./drafts.js";

const PERIOD_MS = 3000;
const RETRY_MS = 1000;
const TIMEOUT_MS = 8000;

/** @typedef {{team: import("../types.js").Team, isLost: boolean}} Session */

/**
 * @typedef {object} Connection
 * @property {Session["team"]} [team] Present while someone is signed in.
 * @property {boolean} isLost
 * @property {RequestError} [refusal] Why the server does not let us in.
 * @property {boolean} [hadToken] Whether the refused request had a token.
 */

export const SessionContext = createContext(/** @type {Session | undefined} */ (undefined));

/** For the views that are shown once someone is signed in. */
export function useSession() {
  return /** @type {Session} */ (useContext(SessionContext));
}

/** @param {string} text */
export function isPossibleToken(text) {
  return /^[ -~]+$/.test(text);
}

/** Takes the token from the link that `serve` prints, and keeps it out of the address bar and the history. */
export function takeTokenFromLink() {
  if (!location.hash.startsWith("#token=")) return false;
  const given = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
  token.set(given.replace(/[^ -~]/g, "?"));
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

/** @param {string} text */
export function signIn(text) {
  token.set(text);
  faults.dispatchEvent(new Event("credentials"));
}

/** Loads the page anew, so that nothing of the signed-in person is left in it. */
export function signOut() {
  token.clear();
  clearDrafts();
  history.replaceState(null, "", location.pathname + location.search);
  location.reload();
}

export function useConnection() {
  const [connection, setConnection] = useState(/** @type {Connection} */ ({ isLost: false }));
  useEffect(() => watchServer(setConnection), []);
  return connection;
}

/** @param {(change: (before: Connection) => Connection) => void} update */
function watchServer(update) {
  let timer = 0;
  /** @type {AbortController | undefined} */
  let pending;

  async function check() {
    clearTimeout(timer);
    pending?.abort();
    const attempt = new AbortController();
    pending = attempt;
    const found = await probe(attempt.signal);
    if (attempt.signal.aborted) return;
    pending = undefined;
    update((before) => merge(before, found));
    // A refusal stands until other credentials come.
    if (!found.refusal) timer = setTimeout(check, found.isLost ? RETRY_MS : PERIOD_MS);
  }

  faults.addEventListener("credentials", check);
  faults.addEventListener("fault", () => pending ?? check());
  check();
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Connection>}
 */
async function probe(signal) {
  const hadToken = Boolean(token.get());
  try {
    const response = await send("team", { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) });
    setClock(response.headers.get("date"));
    return { team: await response.json(), isLost: false };
  } catch (error) {
    const isRefusal = error instanceof RequestError && (error.status === 401 || error.status === 403);
    return isRefusal ? { isLost: false, refusal: error, hadToken } : { isLost: true };
  }
}

/**
 * Keeps what is unchanged, so that nothing is drawn again for it.
 * @param {Connection} before
 * @param {Connection} found
 */
function merge(before, found) {
  if (found.isLost) return before.isLost ? before : { team: before.team, isLost: true };
  const isSame = !found.refusal && JSON.stringify(before) === JSON.stringify(found);
  return isSame ? before : found;
}
