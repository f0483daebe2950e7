// A run's agents as a tree, each with its bar. Only the rows in view are drawn, so a run may have thousands.

/** @import { Row, Scale } from "../state/timeline.js" */
/** @import { Agent, Run } from "../state/types.js" */

import { useState } from "../vendor/hooks.js";
import { count, excerpt, formatCost, formatDuration, formatTokens } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { agentState, summarizeArguments } from "../state/status.js";
import { spansOf, treeRows, workingTime } from "../state/timeline.js";
import { Icon } from "./icon.js";
import { KillButton } from "./kill.js";
import { StateIcon } from "./parts.js";

const ROW_HEIGHT = 46;
/** Drawn beyond each edge, so that scrolling and the Tab key always find a row. */
const SPARE_ROWS = 8;
/** The subagents of a wider fan-out are numbered, since they often have one name. */
const FEW_CHILDREN = 8;
const TICKS = [0, 0.25, 0.5, 0.75, 1];
const PHASES = {
  thinking: "Model or code",
  calling: "Calls",
  waiting: "Waiting",
  interrupted: "Interrupted",
  ended: "",
};

/** @param {{run: Run, scale: Scale, now: number, passes?: (agent: Agent) => boolean}} props */
export function Timeline({ run, scale, now, passes }) {
  const [collapsed, setCollapsed] = useState(/** @type {Set<string>} */ (new Set()));
  const [scrollTop, setScrollTop] = useState(0);
  const rows = treeRows(run, collapsed, passes);
  const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  const shown = rows.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);

  const onScroll = (/** @type {Event} */ event) => setScrollTop(/** @type {Element} */ (event.currentTarget).scrollTop);
  const toggle = (/** @type {string} */ id) => setCollapsed(collapsed.symmetricDifference(new Set([id])));
  const size = {
    height: `${rows.length * ROW_HEIGHT}px`,
    paddingTop: `${first * ROW_HEIGHT}px`,
    "--row": `${ROW_HEIGHT}px`,
  };
  return html`
    <div class="timeline" data-priced=${Boolean(formatCost(run.usage))} onScroll=${onScroll}>
      <div class="columns" aria-hidden="true">
        <span class="who">Agent</span>
        <span class="time">Worked</span>
        <span class="tokens">Tokens</span>
        <span class="cost">Cost</span>
        <span class="track axis">
          ${TICKS.map((place) => html`<span>${formatDuration(scale.timeAt(place))}</span>`)}
        </span>
      </div>
      <ol aria-label="Supervision tree" style=${size}>
        ${shown.map((row, offset) => html`
          <${TimelineRow} key=${row.agent.id} row=${row} place=${first + offset + 1} total=${rows.length} scale=${scale}
            now=${now}
            isCollapsed=${collapsed.has(row.agent.id)} onToggle=${() => toggle(row.agent.id)} />
        `)}
      </ol>
    </div>
    <p class="legend">
      ${Object.entries(PHASES).map(([kind, label]) => label && html`<span><i data-phase=${kind} />${label}</span>`)}
      <span><i class="restart" />Restart</span>
    </p>
  `;
}

/**
 * @param {object} props
 * @param {Row} props.row
 * @param {number} props.place Among the `total` rows, from 1.
 * @param {number} props.total
 * @param {Scale} props.scale
 * @param {number} props.now
 * @param {boolean} props.isCollapsed
 * @param {() => void} props.onToggle
 */
function TimelineRow({ row: { agent, depth }, place, total, scale, now, isCollapsed, onToggle }) {
  const { openState, query, linkWith } = useOpenThread();
  const percent = (/** @type {number} */ time) => `${(scale.place(time) * 100).toFixed(2)}%`;
  const state = agentState(agent, openState);
  return html`
    <li aria-posinset=${place} aria-setsize=${total} aria-level=${depth + 1} data-state=${state}
      aria-current=${query.agent === agent.id} style=${{ "--depth": depth }}>
      <div class="who">
        ${agent.children.length === 0 ? html`<span class="toggle" />` : html`
          <button type="button" class="toggle quiet" aria-expanded=${!isCollapsed} onClick=${onToggle}
            aria-label="${count(agent.children.length, "subagent")} of ${agent.name}">
            <${Icon} name="chevron" />
          </button>
        `}
        <${StateIcon} state=${state} />
        <a href=${linkWith({ agent: agent.id, call: "" })} data-invocation=${agent.id}>${agent.name}</a>
        ${(agent.parent?.children.length ?? 0) > FEW_CHILDREN && html`<span class="hint">#${agent.number}</span>`}
        ${agent.isTask && html`<span class="tag">task</span>`}
        ${agent.restarts.length > 0 && html`
          <span class="tag" data-look="restarting" title=${count(agent.restarts.length, "restart")}>
            <${Icon} name="restarting" />${agent.restarts.length}
          </span>
        `}
        <bdi class="clip task">${agent.call && excerpt(summarizeArguments(agent.call))}</bdi>
        <${KillButton} agent=${agent} />
      </div>
      <span class="time">${formatDuration(workingTime(agent, now))}</span>
      <span class="tokens" title="Tokens">${formatTokens(agent.usage)}</span>
      <span class="cost" title="Cost">${formatCost(agent.usage)}</span>
      <div class="track">
        ${spansOf(agent, now).map(({ kind, from, to }) => html`
          <i data-phase=${kind} style=${{ left: percent(from), width: `calc(${percent(to)} - ${percent(from)})` }}
            title="${PHASES[kind]}: ${formatDuration(to - from)}, starting at ${formatDuration(from - scale.start)}" />
        `)}
        ${agent.restarts.map(({ at, cause }) => html`
          <i class="restart" style=${{ left: percent(at) }} title="Restarted: ${cause}" />
        `)}
      </div>
    </li>
  `;
}
