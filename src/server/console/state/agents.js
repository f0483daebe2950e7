// The part of the fold that ends agents, and keeps their phases.

/** @import { ThreadEvent } from "../types.js" */
/** @import { Agent, AgentStatus, Call, PendingWait, Phase, Thread } from "./types.js" */

import { addItem, commitReply, emptyDraft } from "./items.js";

/** @param {Agent} agent */
export function isLive(agent) {
  return agent.status === "working" || agent.status === "waiting";
}

/**
 * The agent and all that end with it. A background task outlives the agent that started it.
 * @param {Agent} agent
 * @returns {Generator<Agent>}
 */
export function* subtree(agent) {
  yield agent;
  for (const child of agent.children) {
    if (!child.isTask) yield* subtree(child);
  }
}

/**
 * @param {Agent} agent
 * @returns {Phase["kind"]}
 */
function phaseOf(agent) {
  if (!isLive(agent)) return "ended";
  if (agent.status === "waiting") return "waiting";
  if (agent.waits.size > 0 && agent.waitingCalls >= agent.openCalls.size) return "waiting";
  return agent.openCalls.size > 0 ? "calling" : "thinking";
}

/**
 * @param {Agent} agent
 * @param {number} at
 * @param {Phase["kind"]} [kind]
 */
export function notePhase(agent, at, kind = phaseOf(agent)) {
  const last = agent.phases.at(-1);
  // The clocks of two nodes may differ.
  if (last?.kind !== kind) agent.phases.push({ kind, at: Math.max(at, last?.at ?? 0) });
}

/**
 * @param {Agent} agent
 * @param {number} at
 */
export function noteAlive(agent, at) {
  agent.aliveAt = at;
  if (agent.parent && !agent.isTask) noteAlive(agent.parent, at);
}

/**
 * No record says when a process died, so all the time since the last sign of life counts as interrupted.
 * @param {Agent} root
 */
export function markInterruption(root) {
  for (const agent of subtree(root)) {
    if (agent.status === "working") notePhase(agent, root.aliveAt, "interrupted");
  }
}

/**
 * Ends an agent, with the calls, waits and subagents that it still has.
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {AgentStatus} status
 * @param {ThreadEvent} event
 */
export function closeAgent(thread, agent, status, event) {
  // Text that is being read stays on the screen, unless a guardrail has stopped it.
  const isBlocked = event.type === "agent_finished" && event.status === "stopped" && event.reason.kind === "guardrail";
  if (agent.draft.text && !isBlocked && status !== "answered" && status !== "handed_off") {
    commitReply(thread, agent, event).isCutOff = true;
  }
  agent.draft = emptyDraft();
  agent.status = status;
  for (const pending of agent.waits) dropWait(thread, pending, event);
  for (const call of agent.openCalls) closeCall(thread, call, event);
  notePhase(agent, event.at);

  // A workflow's ask has no result of its own.
  if (agent.parent && agent.call && agent.call.tool === undefined) {
    closeCall(thread, agent.call, event);
    notePhase(agent.parent, event.at);
  }
}

/**
 * @param {Thread} thread
 * @param {Call} call
 * @param {ThreadEvent} event
 */
export function closeCall(thread, call, event) {
  if (!call.caller.openCalls.delete(call)) return;
  call.endedAt = event.at;
  call.progress = undefined;
  if (call.wait) dropWait(thread, call.wait, event);
  if (call.agent && !call.agent.isTask && isLive(call.agent)) closeAgent(thread, call.agent, "cancelled", event);
}

/**
 * The id of the call or the workflow's step that waits.
 * @param {string} wait
 */
export function callOfWait(wait) {
  return wait.replace(/\.w\d+$/, "");
}

/**
 * @param {Thread} thread
 * @param {PendingWait} pending
 */
export function removeWait(thread, pending) {
  thread.waits.delete(pending.wait.id);
  pending.agent.waits.delete(pending);
  const call = thread.calls.get(callOfWait(pending.wait.id));
  if (call?.wait !== pending) return;
  call.wait = undefined;
  call.caller.waitingCalls -= 1;
}

/**
 * Ends a wait that nobody has decided or answered.
 * @param {Thread} thread
 * @param {PendingWait} pending
 * @param {ThreadEvent} event
 */
export function dropWait(thread, pending, { at, position }) {
  removeWait(thread, pending);
  addItem(thread, { kind: "decision", agent: pending.agent, wait: pending.wait, at, position });
}
