// One run: what it cost, and its supervision tree beside its timeline.

/** @import { Agent, Run } from "../state/types.js" */

import { excerpt, formatCost, formatDuration, formatNumber, formatTokens } from "../lib/format.js";
import { useNow } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { valueOf } from "../lib/input.js";
import { useOpenThread } from "../lib/open-thread.js";
import { useSession } from "../lib/session.js";
import { isLive } from "../state/agents.js";
import { agentState, latestRun } from "../state/status.js";
import { timeScale } from "../state/timeline.js";
import { Icon } from "./icon.js";
import { Empty, StateIcon, labelOf } from "./parts.js";
import { Timeline } from "./timeline.js";

/** A run with more agents than this gets filters. */
const FEW_AGENTS = 8;

export function RunPanel() {
  const { thread, query, linkWith } = useOpenThread();
  const run = query.run ? thread.runs.get(query.run) : (thread.agents.get(query.agent ?? "")?.run ?? latestRun(thread));
  const pick = (/** @type {Event} */ event) => {
    const id = valueOf(event);
    // The latest run has no id in the address, so that the panel goes on to the next.
    location.assign(linkWith({ run: id === latestRun(thread)?.id ? "" : id, only: "", agent: "", call: "" }));
  };
  return html`
    <section class="run" aria-label="Run">
      <header>
        <select aria-label="Run" value=${run?.id} onChange=${pick}>
          ${[...thread.runs.values()].map(({ id, prompt }, index) => html`
            <option value=${id}>Run ${index + 1}: ${excerpt(prompt).slice(0, 80)}</option>
          `)}
        </select>
        <${TraceLink} traceId=${run?.traceId} />
      </header>
      ${run
        ? html`<${RunDetails} key=${run.id} run=${run} />`
        : html`<${Empty} icon="search" title="This thread has no such run" />`}
    </section>
  `;
}

/** @param {{traceId?: string}} props */
function TraceLink({ traceId }) {
  const { jaeger } = useSession().team;
  if (!traceId || !jaeger || !/^https?:\/\//.test(jaeger)) return null;
  const href = `${jaeger.replace(/\/$/, "")}/trace/${traceId}`;
  return html`
    <a class="trace" href=${href} target="_blank" rel="noopener noreferrer">
      Trace in Jaeger<${Icon} name="external" />
    </a>
  `;
}

/** @param {{run: Run}} props */
function RunDetails({ run }) {
  const { thread, openState, query, linkWith } = useOpenThread();
  const filter = query.only ?? "";
  const setFilter = (/** @type {string} */ only) => location.replace(linkWith({ only }));
  // Nothing grows while no process is known to work on it.
  const isGoingOn = openState === "working" && run.agents.some(isLive);
  const isAtWork = isGoingOn && run.agents.some((agent) => agent.status === "working");
  const clock = useNow(isGoingOn ? (isAtWork ? 100 : 1000) : undefined);
  const now = isGoingOn ? Math.max(clock, thread.at) : thread.at;
  const scale = timeScale(run, now);

  const groups = Map.groupBy(run.agents, (agent) => agentState(agent, openState));
  const restarted = run.agents.filter((agent) => agent.restarts.length > 0);
  if (restarted.length > 0) groups.set("restarted", restarted);
  const matching = groups.get(filter);
  const passing = new Set(matching);
  const passes = matching && ((/** @type {Agent} */ agent) => passing.has(agent));

  const figures = [
    ["Worked", formatDuration(scale.worked)],
    ["Waited", scale.idle >= 1000 && formatDuration(scale.idle)],
    ["Model calls", formatNumber(run.usage.model_calls)],
    ["Tokens", formatTokens(run.usage)],
    ["Cost", formatCost(run.usage)],
  ];
  return html`
    <dl class="figures">
      ${figures.map(([name, value]) => value && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
    </dl>
    ${(matching || run.agents.length > FEW_AGENTS) && html`
      <div class="filters" role="group" aria-label="Show only">
        <button type="button" aria-pressed=${!matching} onClick=${() => setFilter("")}>
          All ${formatNumber(run.agents.length)}
        </button>
        ${[...groups].sort(([one], [other]) => one.localeCompare(other)).map(([state, agents]) => html`
          <button key=${state} type="button" aria-pressed=${filter === state} onClick=${() => setFilter(state)}>
            <span aria-hidden="true"><${StateIcon} state=${state === "restarted" ? "restarting" : state} /></span>
            ${labelOf(state)} ${formatNumber(agents.length)}
          </button>
        `)}
      </div>
    `}
    <${Timeline} key=${filter} run=${run} scale=${scale} now=${now} passes=${passes} />
  `;
}
