// What the fold makes of a thread's events.

import type { AttachmentInfo, Ending, EventOf, Usage, Wait } from "../types.js";

export interface Thread {
  /** The agent that takes the next turn. */
  owner: string;
  /** The conversation: what the owners said and did, and what a person should know of the agents below them. */
  items: Item[];
  /** Oldest first, as are the other maps. */
  runs: Map<string, Run>;
  agents: Map<string, Agent>;
  calls: Map<string, Call>;
  waits: Map<string, PendingWait>;
  /** The position and the time of the last numbered event. */
  position: number;
  at: number;
}

export interface Run {
  id: string;
  /** The position of its first event. */
  position: number;
  prompt: string;
  traceId?: string;
  /** One, and one more after each handoff. */
  owners: Agent[];
  agents: Agent[];
  usage: Usage;
}

export type AgentStatus = Ending["status"] | "working" | "handed_off";

/** One invocation of an agent. */
export interface Agent {
  id: string;
  name: string;
  run: Run;
  parent?: Agent;
  /** The call that it serves, or that started it as a task. */
  call?: Call;
  isTask: boolean;
  children: Agent[];
  /** Its place among its parent's children, from 1. */
  number: number;
  status: AgentStatus;
  ending?: Ending;
  /** Its own part of the conversation, which for a subagent is private. */
  items: Item[];
  lastReply?: Reply;
  openCalls: Set<Call>;
  /** How many of those have a pending wait. */
  waitingCalls: number;
  waits: Set<PendingWait>;
  usage: Usage;
  /** What it did from when. The last one lasts until now. */
  phases: Phase[];
  restarts: { at: number; cause: string }[];
  /** Whether it has died, and its supervisor has yet to start it again. */
  isRestarting: boolean;
  /** The position of its last numbered event. */
  position: number;
  /** The last time at which it, or an agent that ends with it, is known to have been at work. */
  aliveAt: number;
  /** Transient: the reply that is being streamed. */
  draft: Draft;
}

export interface Phase {
  kind: "thinking" | "calling" | "waiting" | "interrupted" | "ended";
  at: number;
}

export interface Draft {
  text: string;
  reasoning: string;
  retry?: { error: string; at: number };
  /** A workflow's, between its steps. */
  progress?: Progress;
}

export interface Progress {
  message: string;
  done?: number;
  total?: number;
}

export interface Call {
  id: string;
  caller: Agent;
  /** Absent for a workflow's ask, which no event tells of but through its subagent. */
  tool?: string;
  arguments?: unknown;
  /** What a person put in place of the arguments. */
  edited?: unknown;
  /** Whether a person, or a deadline, has kept it from running. */
  isRejected?: boolean;
  agent?: Agent;
  wait?: PendingWait;
  /** When it was made, or else approved. */
  at: number;
  endedAt?: number;
  result?: { text: string; isError: boolean; attachments: AttachmentInfo[] };
  /** Transient. */
  progress?: Progress;
}

export interface PendingWait {
  wait: Wait;
  agent: Agent;
  since: number;
}

type Placed = { agent: Agent; at: number; position: number };

export type Message = Placed & {
  kind: "message";
  origin: "prompt" | "steering" | "task" | "earlier_user" | "earlier_reply";
  from: string | null;
  text: string;
  attachments: AttachmentInfo[];
};

export type Reply = Placed & {
  kind: "reply";
  text: string;
  calls: Call[];
  /** Present if a model gave it. */
  usage?: Usage;
  retries: number;
  /** Whether the model was told to answer again. */
  isRejected: boolean;
  /** Transient, as is a reply that was cut off: no record has it. */
  reasoning: string;
  isCutOff: boolean;
};

export type Decision = Placed & {
  kind: "decision";
  wait: Wait;
  /** Absent if its call or its agent ended first. */
  event?: EventOf<"approval_decided" | "wait_ended">;
};

export type Notice = Omit<Placed, "agent"> & {
  kind: "notice";
  /** Absent for a queued prompt that never began. */
  agent?: Agent;
  event: EventOf<
    | "agent_started"
    | "agent_restarted"
    | "agent_finished"
    | "handoff"
    | "owner_replaced"
    | "model_retry"
    | "view_changed"
  >;
};

export type Item = Message | Reply | Decision | Notice;
