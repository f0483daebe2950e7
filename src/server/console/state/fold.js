// Folds a thread's events into what the screen shows. It reads no clock and makes no request, so the same numbered
// events give the same state: live, after a reload and after a restart. Transient events add only the fields that
// `types.d.ts` calls transient.
//
// The state is changed in place, so that an event costs the same in a fan-out of any size.

/** @import { EventOf, ThreadEvent } from "../types.js" */
/** @import { Agent, Run, Thread } from "./types.js" */

import { closeAgent, isLive, markInterruption, noteAlive, notePhase, subtree } from "./agents.js";
import { finishCall, openCall, openWait, resolveWait } from "./calls.js";
import { addMessage, addNotice, commitReply, emptyDraft } from "./items.js";
import { NO_USAGE, addUsage } from "./usage.js";

/** @returns {Thread} */
export function emptyThread() {
  return {
    owner: "",
    items: [],
    runs: new Map(),
    agents: new Map(),
    calls: new Map(),
    waits: new Map(),
    position: 0,
    at: 0,
  };
}

/**
 * @param {Thread} thread
 * @param {ThreadEvent} event
 */
export function fold(thread, event) {
  if (event.index === undefined) {
    const agent = thread.agents.get(event.invocation);
    if (agent) foldTransient(thread, agent, event);
    return;
  }
  if (event.type === "owner_replaced") {
    // A thread can be transferred between runs, when no agent is at work.
    thread.owner = event.agent;
    addNotice(thread, undefined, event);
  } else if (event.type === "agent_finished" && !thread.runs.has(event.run)) {
    // A queued prompt has ended before its run began.
    addNotice(thread, undefined, event);
  } else if (event.invocation) {
    const agent = thread.agents.get(event.invocation) ?? addAgent(thread, event);
    foldNumbered(thread, agent, event);
    agent.position = event.position;
    noteAlive(agent, event.at);
    notePhase(agent, event.at);
  }
  thread.position = event.position;
  thread.at = event.at;
}

/**
 * For a new connection, which sends each unfinished reply from its start.
 * @param {Thread} thread
 */
export function dropUnfinished(thread) {
  for (const agent of thread.agents.values()) {
    agent.draft = emptyDraft();
    for (const call of agent.openCalls) call.progress = undefined;
  }
}

/**
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {ThreadEvent} event
 */
function foldTransient(thread, agent, event) {
  switch (event.type) {
    case "text":
      agent.draft.text += event.text;
      agent.draft.retry = undefined;
      break;
    case "reasoning":
      agent.draft.reasoning += event.text;
      agent.draft.retry = undefined;
      break;
    case "model_retry":
      agent.draft = emptyDraft();
      // Without a delay, it only says that the reply is sent again.
      if (event.delay_ms > 0) agent.draft.retry = { error: event.error, at: event.at + event.delay_ms };
      break;
    case "progress":
      (thread.calls.get(event.call) ?? agent.draft).progress = event;
      break;
  }
}

/**
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {ThreadEvent} event
 */
function foldNumbered(thread, agent, event) {
  switch (event.type) {
    case "agent_started":
      startAgent(thread, agent, event);
      break;
    case "prompted":
      agent.run.prompt = event.for_task ? "A background task has ended" : event.text;
      agent.run.traceId = event.trace_id;
      if (!event.for_task) addMessage(thread, agent, event, "prompt");
      break;
    case "message_imported":
      addMessage(thread, agent, event, event.role === "user" ? "earlier_user" : "earlier_reply");
      break;
    case "message_read":
      addMessage(thread, agent, event, event.task ? "task" : "steering");
      break;
    case "text":
      agent.draft.text = event.text;
      commitReply(thread, agent, event);
      break;
    case "model_replied":
      agent.usage = addUsage(agent.usage, event.usage);
      agent.run.usage = addUsage(agent.run.usage, event.usage);
      if (!event.aside)
        Object.assign(commitReply(thread, agent, event), { usage: event.usage, retries: event.retries ?? 0 });
      break;
    case "model_retry":
      if (agent.lastReply) agent.lastReply.isRejected = true;
      addNotice(thread, agent, event);
      break;
    case "tool_called":
      Object.assign(openCall(thread, agent, event.call, event), { tool: event.tool, arguments: event.arguments });
      break;
    case "tool_finished":
    case "step_abandoned":
      finishCall(thread, agent, event);
      break;
    case "approval_requested":
      openWait(thread, agent, { ...event.approval, kind: "approval" }, event.at);
      break;
    case "wait_started":
      openWait(thread, agent, event.wait, event.at);
      break;
    case "approval_decided":
    case "wait_ended":
      resolveWait(thread, event);
      break;
    case "view_changed":
      addNotice(thread, agent, event);
      break;
    case "handoff":
      thread.owner = event.to;
      closeAgent(thread, agent, "handed_off", event);
      addNotice(thread, agent, event);
      break;
    case "agent_restarted":
      agent.isRestarting = true;
      agent.restarts.push({ at: event.at, cause: event.cause });
      for (const each of subtree(agent)) each.draft = emptyDraft();
      addNotice(thread, agent, event);
      break;
    case "agent_finished":
      finishAgent(thread, agent, event);
      break;
  }
}

/**
 * @param {Thread} thread
 * @param {ThreadEvent} event
 * @returns {Agent}
 */
function addAgent(thread, event) {
  const run = thread.runs.get(event.run) ?? addRun(thread, event);
  const parent = event.parent === undefined ? undefined : parentOf(thread, event.parent, event);
  const siblings = parent?.children ?? run.owners;
  /** @type {Agent} */
  const agent = {
    id: event.invocation,
    name: event.agent,
    run,
    parent,
    isTask: Boolean(event.background) && event.parent_call !== event.invocation,
    children: [],
    number: siblings.length + 1,
    status: "working",
    items: [],
    openCalls: new Set(),
    waitingCalls: 0,
    waits: new Set(),
    usage: NO_USAGE,
    phases: [],
    restarts: [],
    isRestarting: false,
    position: event.position,
    aliveAt: event.at,
    draft: emptyDraft(),
  };
  thread.agents.set(agent.id, agent);
  run.agents.push(agent);
  siblings.push(agent);
  if (parent && event.parent_call) {
    agent.call = thread.calls.get(event.parent_call) ?? openCall(thread, parent, event.parent_call, event);
    agent.call.agent = agent;
    notePhase(parent, event.at);
  }
  return agent;
}

/**
 * In the records of 0.1.0, a subagent's first one may come before that of its parent.
 * @param {Thread} thread
 * @param {string} id
 * @param {ThreadEvent} event An event of the child.
 */
function parentOf(thread, id, event) {
  const known = thread.agents.get(id);
  if (known) return known;
  const path = event.path.slice(0, -1);
  const caller = path.length > 1 ? (thread.calls.get(id)?.caller.id ?? id.replace(/[.-][^.]*$/, "")) : undefined;
  const source = { invocation: id, agent: path.at(-1) ?? "", path, parent: caller, parent_call: caller && id };
  return addAgent(thread, { ...event, ...source });
}

/**
 * @param {Thread} thread
 * @param {ThreadEvent} event
 */
function addRun(thread, event) {
  /** @type {Run} */
  const run = { id: event.run, position: event.position, prompt: "", owners: [], agents: [], usage: NO_USAGE };
  thread.runs.set(run.id, run);
  return run;
}

/**
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {EventOf<"agent_started">} event
 */
function startAgent(thread, agent, event) {
  const isRoot = !agent.parent || agent.isTask;
  const wasAtWork = agent.phases.length > 0 && agent.status === "working" && !agent.isRestarting;
  if (isRoot && wasAtWork) {
    markInterruption(agent);
    addNotice(thread, agent, event);
  }
  // A failed subagent that is asked again serves the same call.
  if (!isLive(agent) && agent.parent && agent.call && !agent.isTask) {
    openCall(thread, agent.parent, agent.call.id, event);
    notePhase(agent.parent, event.at);
  }
  if (!agent.parent) thread.owner = event.agent;
  agent.name = event.agent;
  agent.status = "working";
  agent.ending = undefined;
  agent.isRestarting = false;
}

/**
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {EventOf<"agent_finished">} event
 */
function finishAgent(thread, agent, event) {
  if (event.status === "waiting") {
    agent.status = "waiting";
    return;
  }
  closeAgent(thread, agent, event.status, event);
  agent.ending = event;
  if (event.status !== "answered") addNotice(thread, agent, event);
}
