// The part of the fold that adds to conversations.

/** @import { EventOf, ThreadEvent } from "../types.js" */
/** @import { Agent, Draft, Item, Message, Notice, Reply, Thread } from "./types.js" */

/** @returns {Draft} */
export function emptyDraft() {
  return { text: "", reasoning: "" };
}

/**
 * @param {Thread} thread
 * @param {Item} item
 */
export function addItem(thread, item) {
  item.agent?.items.push(item);
  if (!item.agent?.parent || concernsThread(item, item.agent)) thread.items.push(item);
}

/**
 * Whether an item of a subagent or task also has a place in the thread's conversation.
 * @param {Item} item
 * @param {Agent} agent
 */
function concernsThread(item, agent) {
  if (item.kind !== "notice") return item.kind === "decision";
  // A subagent's ending is the result of its call, and is shown there.
  return item.event.type === "agent_restarted" || (item.event.type === "agent_finished" && agent.isTask);
}

/**
 * @param {Thread} thread
 * @param {Agent | undefined} agent
 * @param {Notice["event"]} event
 */
export function addNotice(thread, agent, event) {
  addItem(thread, { kind: "notice", agent, event, at: event.at, position: event.position });
}

/**
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {EventOf<"prompted" | "message_imported" | "message_read">} event
 * @param {Message["origin"]} origin
 */
export function addMessage(thread, agent, event, origin) {
  const { text, attachments = [], at, position } = event;
  const from = "from" in event ? event.from : null;
  addItem(thread, { kind: "message", agent, origin, from, text, attachments, at, position });
}

/**
 * The agent's reply that `event` is part of. Its first event takes what was streamed.
 * @param {Thread} thread
 * @param {Agent} agent
 * @param {ThreadEvent} event
 * @returns {Reply}
 */
export function commitReply(thread, agent, { at, position }) {
  if (agent.lastReply?.position === position) return agent.lastReply;
  const { text, reasoning } = agent.draft;
  agent.draft = emptyDraft();
  agent.lastReply = {
    kind: "reply",
    agent,
    at,
    position,
    text,
    reasoning,
    calls: [],
    retries: 0,
    isRejected: false,
    isCutOff: false,
  };
  addItem(thread, agent.lastReply);
  return agent.lastReply;
}
