// What happened between the messages: decisions, handoffs, restarts, stops and failures.

/** @import { Content } from "../lib/html.js" */
/** @import { Decision, Notice } from "../state/types.js" */
/** @import { Wait } from "../types.js" */

import { count, describeStop, excerpt, formatDateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { textOf } from "../lib/json.js";
import { LongText } from "./long-text.js";
import { Icon } from "./parts.js";

/** @typedef {{look: string, text: Content, detail?: string | null}} Line */

/** @param {{item: Notice | Decision}} props */
export function NoticeLine({ item }) {
  const { look, text, detail } = item.kind === "notice" ? describeNotice(item) : describeDecision(item);
  return html`
    <div class="notice" data-look=${look} title=${formatDateTime(item.at)}>
      <${Icon} name=${look} />
      <div><p>${text}</p>${detail && html`<${LongText} text=${detail} />`}</div>
    </div>
  `;
}

/**
 * @param {Notice} notice
 * @returns {Line}
 */
function describeNotice({ event, agent }) {
  const name = html`<b>${event.agent}</b>`;
  switch (event.type) {
    case "handoff":
      return { look: "handed_off", text: html`${name} handed off to <b>${event.to}</b>`, detail: event.reason };
    case "owner_replaced":
      return { look: "handed_off", text: html`${name} took over from <b>${event.previous}</b>` };
    case "agent_started":
      return { look: "restarting", text: html`${name} was interrupted, and went on from its last step` };
    case "agent_restarted":
      return { look: "restarting", text: html`${name} was restarted by its supervisor: ${excerpt(event.cause)}` };
    case "model_retry":
      return { look: "restarting", text: html`${name} was asked to answer again`, detail: event.error };
    case "view_changed":
      return { look: "threads", text: html`${name} now sees ${count(event.after, "message")} in place of ${event.before}` };
    case "agent_finished": {
      const subject = agent ? name : "A queued message";
      if (event.status === "failed") return { look: "failed", text: html`${subject} failed`, detail: event.error };
      if (event.status !== "stopped") return { look: "cancelled", text: html`${subject} was cancelled` };
      return { look: "stopped", text: html`${subject} was stopped by ${describeStop(event.reason)}`, detail: event.text };
    }
  }
}

/**
 * @param {Decision} decision
 * @returns {Line}
 */
function describeDecision({ wait, event }) {
  const subject = html`${describeWait(wait)} of <b>${wait.path.join(" › ")}</b>`;
  if (!event) return { look: "cancelled", text: html`The ${subject} was cancelled` };
  const person = event.by ? html`<b><bdi>${event.by}</bdi></b>` : "Someone";

  if (event.type === "approval_decided") {
    if (event.expired) return { look: "stopped", text: html`Nobody decided the ${subject} in time, so it was rejected` };
    if (!event.approved) return { look: "stopped", text: html`${person} rejected the ${subject}`, detail: event.reason };
    return { look: "done", text: html`${person} ${event.arguments === undefined ? "" : "edited and "}approved the ${subject}` };
  }
  const answer = event.answer === undefined ? undefined : textOf(event.answer);
  const question = wait.kind === "question" ? `${wait.question}\n` : "";
  switch (event.end) {
    case "answered":
      if (question) return { look: "done", text: html`${person} answered the ${subject}`, detail: `${question}→ ${answer}` };
      return { look: "done", text: html`${person} ended the ${subject}` };
    case "rejected":
      return { look: "stopped", text: html`${person} declined the ${subject}`, detail: question + (event.reason ?? "") };
    case "woken":
      return { look: "waiting", text: html`A message ended the ${subject}` };
    case "due":
      return { look: "waiting", text: html`The ${subject} ran out`, detail: question };
  }
}

/** @param {Wait} wait */
function describeWait(wait) {
  switch (wait.kind) {
    case "approval":
      return html`call <code>${wait.tool}</code>`;
    case "signal":
      return html`wait for <code>${wait.name}</code>`;
    case "tool":
      return html`wait for <code>${wait.tool}</code>`;
    default:
      return wait.kind;
  }
}
