// The tab's title: the count of the inbox, and what the page shows.

import { useEffect } from "../vendor/hooks.js";

const parts = { count: "", subject: "" };

/**
 * @param {keyof typeof parts} part
 * @param {string} text
 */
export function useTitle(part, text) {
  useEffect(() => {
    parts[part] = text;
    document.title = `${parts.count && `(${parts.count}) `}${parts.subject && `${parts.subject} · `}greenroom`;
  }, [part, text]);
}
