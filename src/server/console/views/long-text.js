// Plain text of any length.

/** @import { Content } from "../lib/html.js" */

import { useState } from "../vendor/hooks.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";

/** Laying out megabytes at once would freeze the page. */
const STEP = 50_000;

/** Marks that take no room, or change the order of the text around them. Emoji need their selectors. */
const INVISIBLE = /(?!\n|\t|\ufe0f)([\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;

/** @param {{text: string, isExact?: boolean}} props An exact text shows its invisible marks. */
export function LongText({ text, isExact = false }) {
  const [limit, setLimit] = useState(STEP);
  const shown = text.slice(0, limit);
  return html`
    <div class="plain" dir="auto">
      ${isExact ? revealMarks(shown) : shown}
      ${text.length > limit && html`
        <button type="button" class="more" onClick=${() => setLimit(limit * 4)}>
          Show more of the ${count(text.length - limit, "character")} that follow
        </button>
      `}
    </div>
  `;
}

/**
 * Such marks could make a person approve other text than they read.
 * @param {string} text
 * @returns {Content[]}
 */
export function revealMarks(text) {
  const parts = text.replaceAll("\r\n", "\n").split(INVISIBLE);
  return parts.map((part, index) => {
    if (index % 2 === 0) return part;
    const code = part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    return html`<mark title="An invisible character">U+${code}</mark>`;
  });
}
