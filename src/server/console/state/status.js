// What follows from a thread's state: where things stand, and what a person can do.

/** @import { Overview, Wait } from "../types.js" */
/** @import { Agent, Call, Run, Thread } from "./types.js" */

import { entriesOf, textOf } from "../lib/json.js";
import { isLive } from "./agents.js";

/**
 * Whether work is open that no process does. No event can tell that.
 * @param {Overview} overview
 */
export function isInterrupted(overview) {
  return overview.status === "interrupted" || overview.status === "parked";
}

/**
 * The state to show for work that is open: `working`, or why that cannot be said.
 * @param {Overview} overview
 * @param {boolean} isConnected
 * @returns {"working" | "interrupted" | "unknown"}
 */
export function openWorkState(overview, isConnected) {
  if (!isConnected) return "unknown";
  return isInterrupted(overview) ? "interrupted" : "working";
}

/**
 * @param {Agent} agent
 * @param {string} openState From `openWorkState`.
 */
export function agentState(agent, openState) {
  if (agent.status !== "working") return agent.status;
  if (agent.phases.at(-1)?.kind === "waiting") return "waiting";
  return agent.isRestarting && openState === "working" ? "restarting" : openState;
}

/**
 * @param {Call} call
 * @param {string} openState
 */
export function callState(call, openState) {
  if (call.agent) return agentState(call.agent, openState);
  if (call.isRejected) return "rejected";
  if (call.result) return call.result.isError ? "failed" : "done";
  if (call.endedAt !== undefined) return "cancelled";
  return call.wait ? "waiting" : openState;
}

/**
 * A call's arguments in a few words.
 * @param {Call} call
 */
export function summarizeArguments(call) {
  const fields = entriesOf(call.edited ?? call.arguments);
  if (fields.length === 1) return textOf(fields[0][1]);
  return fields.map(([name, value]) => `${name}: ${textOf(value)}`).join(", ");
}

/** @param {Thread} thread */
export function latestRun(thread) {
  return [...thread.runs.values()].at(-1);
}

/**
 * The owner of the run that is at work or waits.
 * @param {Thread} thread
 */
export function openOwner(thread) {
  const owner = latestRun(thread)?.owners.at(-1);
  return owner && isLive(owner) ? owner : undefined;
}

/**
 * The runs that a Stop would end: the open one, and those whose background tasks go on.
 * @param {Thread} thread
 * @returns {Run[]}
 */
export function liveRuns(thread) {
  return [...thread.runs.values()].filter((run) => run.agents.some(isLive));
}

/**
 * @param {Thread} thread
 * @param {string} openState
 */
export function threadState(thread, openState) {
  const states = new Set();
  for (const agent of thread.agents.values()) {
    if (isLive(agent)) states.add(agentState(agent, openState));
  }
  if (states.size === 0) return latestRun(thread)?.owners.at(-1)?.status ?? "idle";
  return states.size === 1 && states.has("waiting") ? "waiting" : openState;
}

/**
 * Whether a Resume would do anything.
 * @param {Thread} thread
 * @param {Overview} overview
 */
export function canResume(thread, overview) {
  const ending = latestRun(thread)?.owners.at(-1)?.ending;
  return isInterrupted(overview) || (ending?.status === "failed" && ending.error_info.code === "model");
}

/** @param {Wait} wait */
export function needsPerson(wait) {
  return wait.kind === "approval" || wait.kind === "question";
}
