// One invocation of an agent: its own history, and for operators each request that it made of its model.

/** @import { Agent } from "../state/types.js" */
/** @import { Message, ModelCall } from "../types.js" */

import { useEffect, useRef } from "../vendor/hooks.js";
import { threadRoute } from "../lib/api.js";
import { count, formatUsage } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { useSession } from "../lib/session.js";
import { agentState, summarizeArguments } from "../state/status.js";
import { Icon } from "./icon.js";
import { KillButton } from "./kill.js";
import { LongText } from "./long-text.js";
import { Messages } from "./messages.js";
import { Badge, Empty, Problem } from "./parts.js";
import { Scroller } from "./scroller.js";
import { SentRequestView } from "./sent-request.js";

/** @param {{invocation: string}} props */
export function AgentPanel({ invocation }) {
  const { thread, openState, query, linkWith } = useOpenThread();
  const { team } = useSession();
  const panel = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    panel.current?.focus();
    return () => requestAnimationFrame(() => refocus(invocation));
  }, []);

  const agent = thread.agents.get(invocation);
  const close = linkWith({ agent: "", call: "" });
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => event.key === "Escape" && location.assign(close);
  const details = agent && html`
    <p class="facts">
      ${agent.parent && html`
        <span>
          ${agent.isTask ? "Started" : "Asked"} by <a href=${linkWith({ agent: agent.parent.id, call: "" })}>
          ${agent.parent.name}
        </a>
        </span>
      `}
      <span>${formatUsage(agent.usage)}</span>
      ${agent.restarts.length > 0 && html`<span>${count(agent.restarts.length, "restart")}</span>`}
    </p>
    ${team.operator && html`<${CallTabs} agent=${agent} />`}
    ${query.call
      ? html`<${SentRequestView} key=${query.call} position=${query.call} />`
      : html`<${History} agent=${agent} />`}
  `;
  return html`
    <section ref=${panel} class="agent" aria-label="Agent" tabindex="-1" onKeyDown=${onKeyDown}>
      <header>
        <h2 class="clip">${agent?.name}</h2>
        ${agent && html`<${Badge} state=${agentState(agent, openState)} /><${KillButton} agent=${agent} />`}
        <span class="spacer" />
        <a class="button quiet" href=${close} aria-label="Close"><${Icon} name="close" /></a>
      </header>
      ${details ?? html`<${Empty} icon="search" title="This thread has no such agent" />`}
    </section>
  `;
}

/**
 * Gives the focus, which has gone with a closed panel, to its agent's row.
 * @param {string} invocation
 */
function refocus(invocation) {
  const row = document.querySelector(`a[data-invocation="${CSS.escape(invocation)}"]`);
  if (row instanceof HTMLElement && document.activeElement === document.body) row.focus();
}

/** @param {{agent: Agent}} props */
function CallTabs({ agent }) {
  const { id, query, linkWith } = useOpenThread();
  // The server reads the journal from there on, and an agent's calls end in a reply or in its own end.
  const route = `${threadRoute(id, "model-calls")}?after=${agent.run.position - 1}`;
  /** @type {{value?: ModelCall[], error?: Error}} */
  const { value = [], error } = useResource(route, { version: `${agent.lastReply?.position} ${agent.status}` });
  const calls = value.filter((call) => call.invocation === agent.id);
  const tab = (/** @type {string} */ call, /** @type {string} */ label) => html`
    <a href=${linkWith({ call })} aria-current=${(query.call ?? "") === call ? "page" : undefined}>${label}</a>
  `;
  return html`
    <nav class="tabs" aria-label="History and model calls">
      ${tab("", "History")}
      ${calls.map((call, index) => tab(String(call.position), labelOfCall(call, index)))}
    </nav>
    <${Problem} text=${error?.message} />
  `;
}

/**
 * @param {ModelCall} call
 * @param {number} index
 */
function labelOfCall(call, index) {
  return `Model call ${index + 1}${call.usage ? "" : ", unanswered"}`;
}

/** @param {{agent: Agent}} props */
function History({ agent }) {
  const version = [agent.position, agent.draft.text.length, agent.draft.reasoning.length].join();
  return html`
    <${Scroller} label="History of ${agent.name}" version=${version}>
      ${agent.parent
        ? html`<${Task} agent=${agent} />`
        : html`
          <p class="hint">This is its part in this run. A model call shows what it saw of the conversation before.</p>
        `}
      <${Messages} items=${agent.items} writer=${agent} />
    <//>
  `;
}

/**
 * A subagent's task is stored with its first reply. Until then, its caller's arguments stand for it.
 * @param {{agent: Agent}} props
 */
function Task({ agent }) {
  const { id } = useOpenThread();
  /** @type {{value?: Message[]}} */
  const { value } = useResource(threadRoute(id, "histories", agent.id), { version: agent.items.length > 0 });
  const stored = value?.[0]?.content.map((block) => block.text ?? "").join("");
  const text = stored ?? (agent.call && summarizeArguments(agent.call));
  return html`
    <article class="message">
      <div class="bubble">
        ${text ? html`<${LongText} text=${text} />` : "Its task is stored with its first reply."}
      </div>
      <footer>The task, from ${agent.parent?.name}</footer>
    </article>
  `;
}
