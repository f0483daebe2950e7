// What happened between the messages: decisions, handoffs, restarts, stops and failures.

/** @import { Content } from "../lib/html.js" */
/** @import { Decision, Notice } from "../state/types.js" */
/** @import { Wait } from "../types.js" */

import { count, describeStop, excerpt, formatDateTime } from "../lib/format.js";
import { html } from "../lib/html.js";
import { textOf } from "../lib/json.js";
import { Icon } from "./icon.js";
import { LongText } from "./long-text.js";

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
 * @param {string} look
 * @param {Content} text
 * @param {string | null} [detail]
 * @returns {Line}
 */
function line(look, text, detail) {
  return { look, text, detail };
}

/**
 * @param {Notice} notice
 * @returns {Line}
 */
function describeNotice({ event, agent }) {
  const name = html`<b>${event.agent}</b>`;
  switch (event.type) {
    case "handoff":
      return line("handed_off", html`${name} handed off to <b>${event.to}</b>`, event.reason);
    case "owner_replaced":
      return line("handed_off", html`${name} took over from <b>${event.previous}</b>`);
    case "agent_started":
      return line("restarting", html`${name} was interrupted, and went on from its last step`);
    case "agent_restarted":
      return line("restarting", html`${name} was restarted by its supervisor: ${excerpt(event.cause)}`);
    case "model_retry":
      return line("restarting", html`${name} was asked to answer again`, event.error);
    case "view_changed":
      return line("threads", html`${name} now sees ${count(event.after, "message")} in place of ${event.before}`);
    case "agent_finished": {
      const subject = agent ? name : "A queued message";
      if (event.status === "failed") return line("failed", html`${subject} failed`, event.error);
      if (event.status !== "stopped") return line("cancelled", html`${subject} was cancelled`);
      return line("stopped", html`${subject} was stopped by ${describeStop(event.reason)}`, event.text);
    }
  }
}

/**
 * @param {Decision} decision
 * @returns {Line}
 */
function describeDecision({ wait, event }) {
  const subject = html`${describeWait(wait)} of <b>${wait.path.join(" › ")}</b>`;
  if (!event) return line("cancelled", html`The ${subject} was cancelled`);
  const person = event.by ? html`<b><bdi>${event.by}</bdi></b>` : "Someone";

  if (event.type === "approval_decided") {
    if (event.expired) return line("stopped", html`Nobody decided the ${subject} in time, so it was rejected`);
    if (!event.approved) return line("stopped", html`${person} rejected the ${subject}`, event.reason);
    const verb = event.arguments === undefined ? "approved" : "edited and approved";
    return line("done", html`${person} ${verb} the ${subject}`);
  }
  const answer = event.answer === undefined ? undefined : textOf(event.answer);
  const question = wait.kind === "question" ? `${wait.question}\n` : "";
  switch (event.end) {
    case "answered":
      if (question) return line("done", html`${person} answered the ${subject}`, `${question}→ ${answer}`);
      return line("done", html`${person} ended the ${subject}`);
    case "rejected":
      return line("stopped", html`${person} declined the ${subject}`, question + (event.reason ?? ""));
    case "woken":
      return line("waiting", html`A message ended the ${subject}`);
    case "due":
      return line("waiting", html`The ${subject} ran out`, question);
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
