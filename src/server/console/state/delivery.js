// The ways in which a message can be sent to a thread as it stands. None cancels anything without saying so.

/** @import { Overview } from "../types.js" */
/** @import { Agent, PendingWait, Thread } from "./types.js" */

import { count } from "../lib/format.js";
import { subtree } from "./agents.js";
import { isInterrupted, openOwner } from "./status.js";

/**
 * @typedef {{label: string} & (
 *   {via: "ask", ifBusy: "defer" | "replace"} | {via: "steer"} | {via: "answer", wait: string}
 * )} Delivery
 */

/**
 * @typedef {object} Choices
 * @property {Delivery} [usual] What Enter does. It never cancels.
 * @property {Delivery} [other]
 * @property {string} [hint]
 */

/**
 * A deferred prompt leaves a run alone that has begun or begun to wait while it was on its way.
 * @type {Delivery}
 */
export const SEND = { label: "Send", via: "ask", ifBusy: "defer" };
/** @type {Delivery} */
const QUEUE = { ...SEND, label: "Queue" };

/**
 * @param {Thread} thread
 * @param {Overview} overview
 * @returns {Choices}
 */
export function choicesFor(thread, overview) {
  const owner = openOwner(thread);
  if (!owner) return { usual: SEND };
  const waits = [...subtree(owner)].flatMap((agent) => [...agent.waits]);
  const losses = describeLosses(waits, overview);
  /** @type {Delivery} */
  const replace = { label: "Cancel run and send", via: "ask", ifBusy: "replace" };

  if (isInterrupted(overview)) {
    if (!losses) return { usual: { ...replace, label: "Send" }, hint: "A message takes the place of the unfinished run." };
    return { other: replace, hint: `A message takes the place of the unfinished run, and cancels ${losses}.` };
  }
  if (owner.status === "working") {
    const hint = `Steer gives it to ${owner.name} in this run. Queue keeps it for the next.`;
    return { usual: { label: "Steer", via: "steer" }, other: QUEUE, hint };
  }

  const questions = waits.map(({ wait }) => wait).filter((wait) => wait.kind === "question");
  if (questions.length === 1 && !questions[0].schema) {
    const hint = `Your message answers the question of ${questions[0].agent}.`;
    return { usual: { label: "Answer", via: "answer", wait: questions[0].id }, other: QUEUE, hint };
  }
  if (isSleeping(owner)) {
    return { usual: { label: "Send", via: "steer" }, other: QUEUE, hint: `A message wakes ${owner.name}.` };
  }
  const hint = "A queued message waits until this run has ended.";
  if (waits.some(({ wait }) => wait.kind === "approval" && wait.reserved)) return { usual: QUEUE, hint };
  return { usual: QUEUE, other: replace, hint: losses ? `${hint} Cancelling the run drops ${losses}.` : hint };
}

/**
 * Only a model can read a message, so a workflow's timers go on.
 * @param {Agent} owner
 */
function isSleeping(owner) {
  const sleeps = [...owner.waits].some(({ wait }) => wait.kind === "timer" || wait.kind === "signal");
  return sleeps && Boolean(owner.lastReply?.usage);
}

/**
 * What a message that replaces the run takes with it.
 * @param {PendingWait[]} waits
 * @param {Overview} overview
 */
function describeLosses(waits, overview) {
  /** @type {[number, string][]} */
  const losses = [
    [waits.filter(({ wait }) => wait.kind === "approval").length, "pending approval"],
    [waits.filter(({ wait }) => wait.kind === "question").length, "open question"],
    [overview.unread.filter((message) => message.is_prompt).length, "queued message"],
  ];
  const real = losses.filter(([number]) => number > 0);
  return real.map(([number, noun]) => count(number, noun)).join(" and ");
}
