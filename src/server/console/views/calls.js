// The calls of one reply, each beside its result.

/** @import { Call, Progress } from "../state/types.js" */

import { count, excerpt, formatDuration, formatNumber } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { callState, summarizeArguments } from "../state/status.js";
import { Attachments } from "./attachments.js";
import { Fields } from "./fields.js";
import { LongText } from "./long-text.js";
import { Markdown } from "./markdown.js";
import { Fold, StateIcon, labelOf, useMore } from "./parts.js";

const FIRST_SHOWN = 6;

/** @param {{calls: Call[]}} props */
export function Calls({ calls }) {
  const { openState } = useOpenThread();
  const [shown, more] = useMore(calls.length, FIRST_SHOWN);
  if (calls.length === 0) return null;
  const isWide = calls.length > FIRST_SHOWN;
  const byState = isWide ? Map.groupBy(calls, (call) => callState(call, openState)) : undefined;
  // Among a thousand calls, those that went wrong would never be seen.
  const failed = byState?.get("failed") ?? [];
  const ordered = [...new Set([...failed, ...calls.slice(0, shown)])].slice(0, shown);
  return html`
    <div class="calls">
      ${byState && html`
        <p class="tally">
          <b>${count(calls.length, "call")}</b>
          ${[...byState].map(([state, { length }]) => html`
            <span><${StateIcon} state=${state} />${formatNumber(length)} ${labelOf(state).toLowerCase()}</span>
          `)}
        </p>
      `}
      ${ordered.map((call) => html`<${CallRow} key=${call.id} call=${call} />`)}
      ${more}
    </div>
  `;
}

/** @param {{call: Call}} props */
function CallRow({ call }) {
  const { id, openState } = useOpenThread();
  const state = callState(call, openState);
  const progress = call.progress ?? call.agent?.draft.progress;
  const summary = html`
    <${StateIcon} state=${state} />
    <span class="head">
      ${call.agent ? html`<b>${call.agent.name}</b>` : html`<code>${call.tool}</code>`}
      <bdi class="clip">${excerpt(summarizeArguments(call))}</bdi>
    </span>
    <span class="took">${durationOf(call)}</span>
    ${progress && state === "working"
      ? html`<${ProgressBar} progress=${progress} />`
      : html`<bdi class="outcome clip" data-state=${state}>${excerpt(outcomeOf(call, state))}</bdi>`}
  `;
  return html`
    <${Fold} kind="call" summary=${summary} body=${() => html`<${CallDetails} call=${call} />`} />
    <${Attachments} thread=${id} files=${call.result?.attachments ?? []} />
  `;
}

/** @param {Call} call */
function durationOf({ at, endedAt, agent, isRejected }) {
  return endedAt === undefined || agent?.isTask || isRejected ? "" : formatDuration(endedAt - at);
}

/**
 * A workflow's ask has no result but its subagent's last words.
 * @param {Call} call
 */
function resultOf(call) {
  if (call.result) return call.result.text;
  const ending = call.agent?.ending;
  if (ending?.status === "failed") return ending.error;
  return ending?.status === "answered" ? call.agent?.lastReply?.text : ending?.text;
}

/**
 * @param {Call} call
 * @param {string} state
 */
function outcomeOf(call, state) {
  if (call.agent?.isTask) return `In the background: ${labelOf(state).toLowerCase()}`;
  if (state === "rejected") return labelOf(state);
  const written = state === "working" && call.agent?.draft.text.slice(-80);
  const text = resultOf(call) ?? (written || labelOf(state));
  // The first line of an edited call's result tells the model of the edit.
  const own = call.edited === undefined ? text : text.slice(text.indexOf("\n") + 1);
  return call.agent ? own.slice(0, 500).replace(/^#+ |\*\*|`/gm, "") : own;
}

/** @param {{progress: Progress}} props */
export function ProgressBar({ progress: { message, done, total } }) {
  const numbers = done === undefined ? "" : `${formatNumber(done)}${total ? ` of ${formatNumber(total)}` : ""}`;
  return html`
    <span class="outcome progress">
      ${Boolean(total) && html`<progress value=${done ?? 0} max=${total} aria-label="Progress" />`}
      <bdi class="clip">${message || numbers}</bdi>
    </span>
  `;
}

/** @param {{call: Call}} props */
function CallDetails({ call }) {
  const { linkWith } = useOpenThread();
  const result = resultOf(call);
  const Result = call.agent && !call.result?.isError ? Markdown : LongText;
  return html`
    <div class="call-details">
      ${call.arguments !== undefined && html`
        <section><h4>Arguments</h4><${Fields} value=${call.arguments} /></section>
      `}
      ${call.edited !== undefined && html`<section><h4>As edited</h4><${Fields} value=${call.edited} /></section>`}
      <section>
        <h4>${call.result?.isError ? "Error" : "Result"}</h4>
        ${result === undefined ? html`<p class="hint">None</p>` : html`<${Result} text=${result} />`}
      </section>
      ${call.agent && html`<a href=${linkWith({ agent: call.agent.id, call: "" })}>History of ${call.agent.name}</a>`}
    </div>
  `;
}
