// A thread's page. Its query has `view=run` for the wide timeline; the `run`, `agent` and model `call` to show; `only`
// for the agents in one state; and in a new fork, `from`.

/** @import { Address } from "../lib/address.js" */
/** @import { OpenThread } from "../lib/open-thread.js" */

import { linkTo, linkToThread } from "../lib/address.js";
import { post, threadRoute } from "../lib/api.js";
import { useThread } from "../lib/follow.js";
import { count } from "../lib/format.js";
import { useAction, useIsSettled } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { ThreadContext, useOpenThread } from "../lib/open-thread.js";
import { useTitle } from "../lib/title.js";
import { canResume, liveRuns, needsPerson, openWorkState, threadState } from "../state/status.js";
import { AgentPanel } from "./agent.js";
import { Conversation } from "./conversation.js";
import { Badge, Button, Empty, Problem, Unloaded } from "./parts.js";
import { RunPanel } from "./run.js";

/** @param {{id: string, query: Address["query"]}} props */
export function ThreadPage({ id, query }) {
  const { shown, isConnected, error } = useThread(id);
  useTitle("subject", shown?.overview.title ?? id);
  const isGone = error?.status === 404;
  if (!shown && isGone) {
    return html`
      <${Empty} icon="search" title="There is no thread “${id}”">
        <a href=${linkTo("threads")}>See all threads</a>
      <//>
    `;
  }
  if (!shown && error) return html`<${Empty} icon="failed" title="This thread cannot be read">${error.message}<//>`;
  if (!shown) return html`<${Unloaded} />`;

  /** @type {OpenThread} */
  const open = {
    id,
    ...shown,
    openState: openWorkState(shown.overview, isConnected),
    query,
    linkWith: (changes) => linkToThread(id, { ...query, ...changes }),
  };
  const isWide = query.view === "run";
  return html`
    <${ThreadContext} value=${open}>
      <${Header} isGone=${isGone}
        problem=${isGone ? "This thread has been deleted. It is shown as it last stood." : error?.message} />
      <div class="panes" data-view=${isWide ? "run" : "conversation"} data-has-agent=${Boolean(query.agent)}>
        <${Conversation} isGone=${isGone} isHidden=${isWide} />
        ${(isWide || !query.agent) && html`<${RunPanel} />`}
        ${query.agent && html`<${AgentPanel} key=${query.agent} invocation=${query.agent} />`}
      </div>
    <//>
  `;
}

/** @param {{isGone: boolean, problem?: string}} props */
function Header({ isGone, problem }) {
  const { id, thread, overview, openState, query, linkWith } = useOpenThread();
  const action = useAction();
  const runs = isGone ? [] : liveRuns(thread);
  const isResumable = !isGone && canResume(thread, overview);
  const isSettled = useIsSettled(`${runs.map((run) => run.id)} ${isResumable}`);
  const isBlocked = action.isBlocked || openState === "unknown" || !isSettled;
  const undecided = [...thread.waits.values()].filter(({ wait }) => needsPerson(wait)).length;

  // By their ids, so that no run is stopped that this page has not shown.
  const stop = () => Promise.all(runs.map((run) => post(threadRoute(id, "runs", run.id, "cancel"))));
  const resume = () => post(threadRoute(id, "resume"));
  const tab = (/** @type {string} */ view, /** @type {string} */ label) => html`
    <a href=${linkWith({ view, agent: "", call: "" })} aria-current=${(query.view ?? "") === view ? "page" : undefined}>
      ${label}
    </a>
  `;
  return html`
    <header class="thread-header">
      <div class="title">
        <h1 class="clip"><bdi>${overview.title ?? id}</bdi></h1>
        <p class="facts">
          <span role="status"><${Badge} state=${isGone ? "deleted" : threadState(thread, openState)} /></span>
          <span class="clip">Owner <b>${thread.owner}</b></span>
          ${overview.user && html`<span class="clip">User <b><bdi>${overview.user}</bdi></b></span>`}
          ${query.from && html`<span>Fork of <a href=${linkToThread(query.from)}>the original</a></span>`}
          <code class="clip id" title="The thread's id">${id}</code>
        </p>
      </div>
      <nav class="tabs" aria-label="Views of the thread">${tab("", "Conversation")}${tab("run", "Timeline")}</nav>
      <div class="actions">
        ${isResumable && html`
          <${Button} kind="primary" isBlocked=${isBlocked} onPress=${() => action.run(resume)}>Resume<//>
        `}
        ${runs.length > 0 && html`
          <${Button} kind="danger" isBlocked=${isBlocked} onPress=${() => action.run(stop)}>
            ${undecided > 0 ? `Stop, and drop ${count(undecided, "request")}` : "Stop"}
          <//>
        `}
      </div>
      <${Problem} text=${problem || action.problem} />
    </header>
  `;
}
