// A JSON value laid out to be read: each field under its name, and each text with its own lines.

/** @import { Content } from "../lib/html.js" */

import { html } from "../lib/html.js";
import { entriesOf } from "../lib/json.js";
import { LongText, revealMarks } from "./long-text.js";
import { useMore } from "./parts.js";

/** What lies deeper is shown as JSON, since the columns would leave it no room. */
const MAX_DEPTH = 3;

/**
 * @param {{value: unknown, depth?: number}} props
 * @returns {Content}
 */
export function Fields({ value, depth = 0 }) {
  const entries = entriesOf(value);
  const [shown, more] = useMore(entries.length, 50);
  if (typeof value === "string" && value.trim()) return html`<${LongText} text=${value} isExact />`;
  if (entries.length === 0 || depth >= MAX_DEPTH) {
    return html`<div class="literal"><${LongText} text=${JSON.stringify(value, null, 2) ?? ""} isExact /></div>`;
  }
  return html`
    <dl class="fields">
      ${entries.slice(0, shown).map(([name, field]) => html`
        <dt>${Array.isArray(value) ? `${Number(name) + 1}.` : revealMarks(name)}</dt>
        <dd><${Fields} value=${field} depth=${depth + 1} /></dd>
      `)}
    </dl>
    ${more}
  `;
}
