// What has been typed and not sent, for each thread. The text outlasts a reload.

const PREFIX = "greenroom.draft.";

/**
 * @typedef {object} Draft
 * @property {string} text
 * @property {{name: string, base64: string}[]} files
 * @property {string} key Makes sending it again harmless, for as long as it is unchanged.
 */

/** @type {Map<string, Draft>} */
const drafts = new Map();

/** Hard to guess, since thread ids are shared by all users. */
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(10));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * @param {string} thread Empty for a thread that has not begun.
 * @returns {Draft}
 */
export function loadDraft(thread) {
  return drafts.get(thread) ?? saveDraft(thread, sessionStorage.getItem(PREFIX + thread) ?? "", []);
}

/**
 * @param {string} thread
 * @param {string} text
 * @param {Draft["files"]} files
 */
export function saveDraft(thread, text, files) {
  const draft = { text, files, key: randomId() };
  drafts.set(thread, draft);
  sessionStorage.removeItem(PREFIX + thread);
  try {
    if (text) sessionStorage.setItem(PREFIX + thread, text);
  } catch {
    // A text that the storage has no room for lasts as long as the page.
  }
  return draft;
}

export function clearDrafts() {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  }
}
