// One pending wait, in a conversation or in the inbox.

/** @import { Content } from "../lib/html.js" */
/** @import { Wait } from "../types.js" */

import { useRef, useState } from "../vendor/hooks.js";
import { post, threadRoute } from "../lib/api.js";
import { formatDateTime } from "../lib/format.js";
import { useAction, useIsSettled } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { needsPerson } from "../state/status.js";
import { Delivery, Question } from "./answer.js";
import { Approval } from "./approval.js";
import { Icon } from "./icon.js";
import { Problem, Time } from "./parts.js";

/**
 * @typedef {object} Resolver
 * @property {(summary: string, body: () => object) => void} resolve Ends the wait. `body` may throw.
 * @property {(work: () => void) => void} attempt Shows what `work` throws.
 * @property {boolean} isBlocked
 */

/**
 * @param {object} props
 * @param {string} props.thread
 * @param {Wait} props.wait
 * @param {string} props.layout It changes whenever the card may have moved.
 * @param {Content} [props.origin] Where it comes from, if the page does not say.
 * @param {(summary: string) => void} [props.onResolved]
 */
export function WaitCard({ thread, wait, layout, origin, onResolved }) {
  const card = useRef(/** @type {HTMLElement | null} */ (null));
  const action = useAction();
  const [isResolved, setIsResolved] = useState(false);
  const isBlocked = !useIsSettled(layout) || action.isBlocked || isResolved;

  /** @type {Resolver} */
  const resolver = {
    isBlocked,
    attempt: (work) => action.run(async () => work()),
    resolve: async (summary, body) => {
      if (isBlocked) return;
      // The card is about to go, and the focus must not fall on the next one's button.
      const list = card.current?.parentElement;
      const isDone = await action.run(async () => post(routeOf(thread, wait), body()));
      if (!isDone) return;
      setIsResolved(true);
      const focused = document.activeElement;
      if (focused === document.body || list?.contains(focused)) list?.focus({ preventScroll: true });
      onResolved?.(summary);
    },
  };

  return html`
    <article ref=${card} class="wait" data-kind=${wait.kind} data-for-person=${needsPerson(wait)}>
      ${origin}
      <header>
        <${Icon} name=${wait.kind === "question" ? "question" : "waiting"} />
        <h3><b>${wait.path.join(" › ")}</b> ${describe(wait)}</h3>
        ${wait.due !== undefined && html`
          <p class="deadline">
            ${wait.kind === "timer" ? "Wakes " : "Expires "}<${Time}
            at=${wait.due} /><small>${formatDateTime(wait.due)}</small>
          </p>
        `}
      </header>
      ${wait.kind === "approval" && html`<${Approval} wait=${wait} resolver=${resolver} />`}
      ${wait.kind === "question" && html`<${Question} wait=${wait} resolver=${resolver} />`}
      ${(wait.kind === "signal" || wait.kind === "tool") && html`<${Delivery} wait=${wait} resolver=${resolver} />`}
      <${Problem} text=${action.problem} />
    </article>
  `;
}

/**
 * @param {string} thread
 * @param {Wait} wait
 */
function routeOf(thread, wait) {
  if (wait.kind === "signal") return threadRoute(thread, "signals", wait.name);
  return threadRoute(thread, wait.kind === "approval" ? "approvals" : "waits", wait.id);
}

/** @param {Wait} wait */
function describe(wait) {
  switch (wait.kind) {
    case "approval":
      return html`wants to call <code>${wait.tool}</code>`;
    case "question":
      return "asks";
    case "timer":
      return "sleeps";
    case "signal":
      return html`waits for the signal <code>${wait.name}</code>`;
    case "tool":
      return html`waits for the result of <code>${wait.tool}</code>`;
  }
}
