// Small parts that many views use.

/** @import { Content } from "../lib/html.js" */

import { useState } from "../vendor/hooks.js";
import { capitalize, formatDateTime, formatNumber, formatRelative } from "../lib/format.js";
import { useNow } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useSession } from "../lib/session.js";
import { Icon } from "./icon.js";

/** @type {Record<string, string | undefined>} The states that look like another. */
const LOOKS = {
  answered: "done",
  rejected: "stopped",
  running: "working",
  starting: "working",
  queued: "waiting",
  parked: "interrupted",
  unknown: "offline",
  refused: "stopped",
  deleted: "cancelled",
};

/** @param {string} state */
export function labelOf(state) {
  return capitalize(state.replace("_", " "));
}

/** @param {{state: string}} props */
export function StateIcon({ state }) {
  const look = LOOKS[state] ?? state;
  const label = labelOf(state);
  return html`
    <span class="state" data-look=${look} role="img" aria-label=${label} title=${label}><${Icon} name=${look} /></span>
  `;
}

/** @param {{state: string}} props */
export function Badge({ state }) {
  const look = LOOKS[state] ?? state;
  return html`<span class="badge" data-look=${look}><${Icon} name=${look} />${labelOf(state)}</span>`;
}

/** @param {{at: number | string}} props */
export function Time({ at }) {
  const time = new Date(at).getTime();
  const isSoon = time > Date.now() && time - Date.now() < 120_000;
  const now = useNow(isSoon ? 1000 : 15_000);
  if (Number.isNaN(time)) return null;
  return html`
    <time datetime=${new Date(time).toISOString()} title=${formatDateTime(time)}>${formatRelative(time, now)}</time>
  `;
}

/** @param {{text?: string}} props */
export function Problem({ text }) {
  if (!text) return null;
  // The server's messages put names between backticks.
  const parts = capitalize(text).split(/`([^`]+)`/);
  const content = parts.map((part, index) => (index % 2 === 0 ? part : html`<code>${part}</code>`));
  return html`<p class="problem" role="alert"><${Icon} name="failed" /><span>${content}</span></p>`;
}

/** @param {{icon: string, title: string, children?: Content}} props */
export function Empty({ icon, title, children }) {
  return html`<div class="empty"><${Icon} name=${icon} /><h2>${title}</h2><p>${children}</p></div>`;
}

/** Stands in for what has not come. While the server is there that takes a moment, and nothing is shown. */
export function Unloaded() {
  return useSession().isLost ? html`<${Empty} icon="offline" title="This will load when the server is back" />` : null;
}

/**
 * One gesture presses it once: the second click of a double click does nothing, and nor does a key that is held down.
 * It keeps the focus while it is blocked.
 * @param {{onPress: () => unknown, isBlocked?: boolean, kind?: string, label?: string, children?: Content}} props
 */
export function Button({ onPress, isBlocked = false, kind, label, children }) {
  const onClick = (/** @type {MouseEvent} */ event) => {
    if (!isBlocked && event.detail <= 1) onPress();
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  };
  return html`
    <button type="button" class=${kind} aria-label=${label} title=${label} aria-disabled=${isBlocked}
      onClick=${onClick} onKeyDown=${onKeyDown}>${children}</button>
  `;
}

/**
 * Its body is made only while it is open.
 * @param {{kind: string, summary: Content, body: () => Content}} props
 */
export function Fold({ kind, summary, body }) {
  const [isOpen, setIsOpen] = useState(false);
  const onToggle = (/** @type {ToggleEvent} */ event) => setIsOpen(event.newState === "open");
  return html`
    <details class="fold ${kind}" onToggle=${onToggle}>
      <summary><${Icon} name="chevron" />${summary}</summary>
      ${isOpen && body()}
    </details>
  `;
}

/**
 * How many rows of a long list to show, and a button that shows more.
 * @param {number} total
 * @param {number} first
 * @param {string} [label]
 * @returns {[shown: number, button: Content]}
 */
export function useMore(total, first, label = "Show more") {
  const [limit, setLimit] = useState(first);
  const more = () => setLimit(limit + Math.max(first, 50));
  const button = total > limit && html`
    <button type="button" class="quiet more" onClick=${more}>${label} (${formatNumber(total - limit)} left)</button>
  `;
  return [Math.min(limit, total), button];
}
