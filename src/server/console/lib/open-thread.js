// The thread that is on the screen, for the views within its page.

/** @import { Address } from "./address.js" */
/** @import { Overview } from "../types.js" */
/** @import { Thread } from "../state/types.js" */

import { createContext } from "../vendor/preact.js";
import { useContext } from "../vendor/hooks.js";

/**
 * @typedef {object} OpenThread
 * @property {string} id
 * @property {Thread} thread
 * @property {Overview} overview
 * @property {string} openState What to call work that has not ended.
 * @property {Address["query"]} query
 * @property {(changes: Address["query"]) => string} linkWith A link to this page, with parts of its query changed.
 */

export const ThreadContext = createContext(/** @type {OpenThread | undefined} */ (undefined));

export function useOpenThread() {
  return /** @type {OpenThread} */ (useContext(ThreadContext));
}
