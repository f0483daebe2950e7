// The part of the fold that opens and ends calls and waits.

/** @import { EventOf, ThreadEvent, Wait } from "../types.js" */
/** @import { Agent, Call, Thread } from "./types.js" */

import { callOfWait, closeCall, dropWait, removeWait } from "./agents.js";
import { addItem, commitReply } from "./items.js";

/**
 * Opens a call, or opens it again.
 * @param {Thread} thread
 * @param {Agent} caller
 * @param {string} id
 * @param {ThreadEvent} event
 * @returns {Call}
 */
export function openCall(thread, caller, id, event) {
  let call = thread.calls.get(id);
  if (!call) {
    call = { id, caller, at: event.at };
    thread.calls.set(id, call);
    replyFor(thread, caller, event).calls.push(call);
  }
  call.endedAt = undefined;
  call.result = undefined;
  call.caller.openCalls.add(call);
  return call;
}

/**
 * A model's calls come with its reply. A workflow's come one by one, and those in a row are listed together.
 * @param {Thread} thread
 * @param {Agent} caller
 * @param {ThreadEvent} event
 */
function replyFor(thread, caller, event) {
  const last = caller.lastReply;
  const isSameList = last && last === caller.items.at(-1) && !last.usage && !last.text;
  return isSameList ? last : commitReply(thread, caller, event);
}

/**
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {EventOf<"tool_finished" | "step_abandoned">} event
 */
export function finishCall(thread, agent, event) {
  const call = thread.calls.get(event.call);
  if (call) closeCall(thread, call, event);
  if (event.type === "step_abandoned") {
    // A workflow's own wait is a step without a call.
    for (const pending of agent.waits) {
      if (callOfWait(pending.wait.id) === event.call) dropWait(thread, pending, event);
    }
  } else if (call) {
    call.result = { text: event.text, isError: event.is_error, attachments: event.attachments ?? [] };
  }
}

/**
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {Wait} wait
 * @param {number} since
 */
export function openWait(thread, agent, wait, since) {
  const earlier = thread.waits.get(wait.id);
  if (earlier) removeWait(thread, earlier);
  const pending = { wait, agent, since };
  thread.waits.set(wait.id, pending);
  agent.waits.add(pending);
  const call = thread.calls.get(callOfWait(wait.id));
  if (!call) return;
  if (!call.wait) call.caller.waitingCalls += 1;
  call.wait = pending;
}

/**
 * @param {Thread} thread
 * @param {EventOf<"approval_decided" | "wait_ended">} event
 */
export function resolveWait(thread, event) {
  const pending = thread.waits.get(event.id);
  if (!pending) return;
  removeWait(thread, pending);
  const call = thread.calls.get(event.id);
  if (call && event.type === "approval_decided") {
    call.edited = event.arguments;
    call.isRejected = !event.approved;
    call.at = event.at;
  }
  const { agent, wait } = pending;
  addItem(thread, { kind: "decision", agent, wait, event, at: event.at, position: event.position });
}
