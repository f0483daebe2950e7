// The ways in which a message can be sent to a thread as it stands. None cancels anything without saying so.

/** @import { Overview } from "../types.js" */
/** @import { PendingWait, Thread } from "./types.js" */

import { count } from "../lib/format.js";
import { subtree } from "./agents.js";
import { isInterrupted, openOwner } from "./status.js";

/**
 * @typedef {{label: string} & (
 *   {via: "ask", ifBusy: "defer" | "queue" | "replace"} | {via: "steer"} | {via: "answer", wait: string}
 * )} Delivery
 */

/**
 * @typedef {object} Choices
 * @property {Delivery} [usual] What Enter does. It cancels no work and no request to a person.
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
const QUEUE_HINT = "A queued message waits until this run has ended.";
/**
 * It ends a run that nobody works on. If someone has resumed that meanwhile, it queues.
 * @type {Delivery}
 */
const TAKE_OVER = { label: "Send", via: "ask", ifBusy: "queue" };
/** @type {Delivery} */
const REPLACE = { label: "Cancel run and send", via: "ask", ifBusy: "replace" };

/**
 * @param {Thread} thread
 * @param {Overview} overview
 * @param {boolean} isWorkflow Whether code drives the owner, which then reads no message during its run.
 * @returns {Choices}
 */
export function choicesFor(thread, overview, isWorkflow) {
  const owner = openOwner(thread);
  if (!owner) return { usual: SEND };
  const waits = [...subtree(owner)].flatMap((agent) => [...agent.waits]);
  const losses = describeLosses(waits, overview);
  const isReserved = waits.some(({ wait }) => wait.kind === "approval" && wait.reserved);

  if (isInterrupted(overview)) {
    const hint = "A message takes the place of the unfinished run";
    if (isReserved) return { hint: "An operator has to decide or stop this run before the thread takes a message." };
    return losses ? { other: REPLACE, hint: `${hint}, and drops ${losses}.` } : { usual: TAKE_OVER, hint: `${hint}.` };
  }
  if (owner.status === "working") {
    if (isWorkflow) return { usual: QUEUE, hint: QUEUE_HINT };
    const hint = `Steer gives it to ${owner.name} in this run. Queue keeps it for the next.`;
    return { usual: { label: "Steer", via: "steer" }, other: QUEUE, hint };
  }

  const questions = waits.map(({ wait }) => wait).filter((wait) => wait.kind === "question");
  if (questions.length === 1 && !questions[0].schema) {
    const { agent, choices } = questions[0];
    const condition = choices.length > 0 ? ", if it is one of the choices" : "";
    const hint = `Your message answers the question of ${agent}${condition}.`;
    return { usual: { label: "Answer", via: "answer", wait: questions[0].id }, other: QUEUE, hint };
  }
  const sleeps = [...owner.waits].some(({ wait }) => wait.kind === "timer" || wait.kind === "signal");
  if (sleeps && !isWorkflow) {
    return { usual: { label: "Send", via: "steer" }, other: QUEUE, hint: `A message wakes ${owner.name}.` };
  }
  if (isReserved) return { usual: QUEUE, hint: QUEUE_HINT };
  const hint = losses ? `${QUEUE_HINT} Cancelling the run drops ${losses}.` : QUEUE_HINT;
  return { usual: QUEUE, other: REPLACE, hint };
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
