// The icons, which are drawn inline so that they take the colour of their text.

import { html } from "../lib/html.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5";

/** @type {Record<string, string | undefined>} Strokes on a square of 16. */
const ICONS = {
  agent: "M8 2.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5M2.75 14c0-2.5 2.2-4 5.25-4s5.25 1.5 5.25 4",
  attach: "M13 7.5l-5 5a3.2 3.2 0 0 1-4.5-4.5l5.3-5.3a2.1 2.1 0 0 1 3 3L6.6 10.9a1 1 0 0 1-1.5-1.5L9.5 5",
  cancelled: `${RING}M3.7 12.3l8.6-8.6`,
  chevron: "M6 3.5L10.5 8 6 12.5",
  close: "M3.5 3.5l9 9M12.5 3.5l-9 9",
  done: `${RING}M5.25 8.25l2 2 3.5-4.25`,
  down: "M8 2.5v11M3.5 9L8 13.5 12.5 9",
  external: "M9.5 2.5h4v4M13.5 2.5l-6 6M11.5 9.5v4h-9v-9h4",
  failed: `${RING}M8 4.75v3.75M8 11v.25`,
  file: "M3.5 1.75h5.5l3.5 3.5v9h-9zM9 1.75v3.5h3.5",
  fork: "M4.5 2v12M4.5 10c0-3.5 7-1.5 7-5.5V2M9.5 3.75l2-2 2 2",
  handed_off: "M2 8h11.5M9.5 4l4 4-4 4",
  idle: RING,
  inbox: "M1.75 9l2-6h8.5l2 6v4h-12.5zM1.75 9h3.5l1 1.75h3.5l1-1.75h3.5",
  interrupted: `${RING}M6.4 5.75v4.5M9.6 5.75v4.5`,
  lock: "M3.5 7h9v6.75h-9zM5.5 7V4.75a2.5 2.5 0 0 1 5 0V7",
  new: "M8 3v10M3 8h10",
  offline: "M2 2l12 12M1.5 6.5a9.5 9.5 0 0 1 2.7-1.9M7.5 3.7a9.5 9.5 0 0 1 7 2.8M4.25 9.5a5.5 5.5 0 0 1 3-1.6M8 12.5v.25",
  question: `${RING}M6.2 6.3a1.85 1.85 0 1 1 2.7 1.65c-.6.35-.9.6-.9 1.2M8 11.2v.2`,
  restarting: "M13.25 8a5.25 5.25 0 1 1-1.8-3.95M12 1.5v3H9",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5M10.5 10.5L14 14",
  signOut: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
  stopped: `${RING}M5.25 8h5.5`,
  team: "M6 1.75h4v3.5H6zM1.5 10.75h4v3.5h-4zM10.5 10.75h4v3.5h-4zM8 5.25V8M3.5 10.75V8h9v2.75",
  threads: "M2 2.75h12v8.5H7l-3 2.5v-2.5H2zM5 5.75h6M5 8.25h3.5",
  waiting: `${RING}M8 4.5V8l2.25 1.5`,
  working: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
};

/** @param {{name: string}} props */
export function Icon({ name }) {
  return html`<svg class="icon icon-${name}" viewBox="0 0 16 16" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;
}
