// The server's JSON, as far as the console reads it. `/openapi.json` describes all of it.

export interface Usage {
  model_calls: number;
  input_tokens: number;
  output_tokens: number;
  cost?: number;
  cost_at_least?: number;
}

export interface AttachmentInfo {
  id: string;
  media_type: string;
  name?: string;
}

export type Wait = { id: string; agent: string; path: string[]; due?: number } & (
  | { kind: "approval"; tool: string; arguments: unknown; reserved: boolean }
  | { kind: "question"; question: string; choices: string[]; schema?: unknown }
  | { kind: "timer" }
  | { kind: "signal"; name: string; schema?: unknown }
  | { kind: "tool"; tool: string; arguments: unknown; client?: boolean }
);

export type WaitOf<Kind> = Extract<Wait, { kind: Kind }>;

export type ListedWait = Wait & { thread: string; title: string | null; user: string | null; since: string };

export interface StopReason {
  kind: string;
  name?: string;
  agent?: string;
  tool?: string;
  limit?: number;
  milliseconds?: number;
}

export type Ending = { text?: string } & (
  | { status: "answered" | "waiting" | "cancelled" }
  | { status: "stopped"; reason: StopReason }
  | { status: "failed"; error: string; error_info: { code: string } }
);

type Said = { text: string; attachments?: AttachmentInfo[] };
type Resolved = { id: string; by: string | null; reason?: string };

type Happening =
  | { type: "run_started" }
  | { type: "agent_started" }
  | ({ type: "prompted"; from: string | null; for_task?: boolean; trace_id?: string } & Said)
  | ({ type: "message_imported"; role: string } & Said)
  | ({ type: "message_read"; from: string | null; task?: string } & Said)
  | { type: "text"; text: string }
  | { type: "reasoning"; text: string }
  | { type: "model_retry"; error: string; delay_ms: number }
  | { type: "model_replied"; usage: Usage; retries?: number; aside?: boolean }
  | { type: "tool_called"; call: string; tool: string; arguments: unknown }
  | { type: "progress"; call: string; message: string; done?: number; total?: number }
  | ({ type: "tool_finished"; call: string; tool: string; is_error: boolean } & Said)
  | { type: "step_abandoned"; call: string }
  | { type: "approval_requested"; approval: Omit<WaitOf<"approval">, "kind"> }
  | ({ type: "approval_decided"; approved: boolean; expired?: boolean; arguments?: unknown } & Resolved)
  | { type: "wait_started"; wait: Wait }
  | ({ type: "wait_ended"; end: "answered" | "rejected" | "due" | "woken"; answer?: unknown } & Resolved)
  | { type: "view_changed"; before: number; after: number }
  | { type: "handoff"; to: string; reason: string | null }
  | { type: "owner_replaced"; previous: string }
  | { type: "agent_restarted"; cause: string }
  | ({ type: "agent_finished" } & Ending);

/** An event without `index` is transient. `run_started` alone names no agent. */
export type ThreadEvent = Happening & {
  run: string;
  at: number;
  position: number;
  index?: number;
  agent: string;
  path: string[];
  invocation: string;
  parent?: string;
  parent_call?: string;
  background?: boolean;
};

export type EventOf<Type> = ThreadEvent & { type: Type };

export interface UnreadMessage {
  id: string;
  is_prompt: boolean;
  from: string | null;
  to: string | null;
  text: string;
  attachments: AttachmentInfo[];
}

/** What the events do not tell of a thread. */
export interface Overview {
  type: "thread";
  status: string;
  user: string | null;
  title: string | null;
  created: string;
  unread: UnreadMessage[];
}

export interface ThreadSummary {
  id: string;
  status: string;
  owner: string;
  user: string | null;
  title: string | null;
  created: string;
  updated: string;
  waits: Wait[];
}

export interface Team {
  agents: { name: string; description: string; is_workflow: boolean }[];
  caller: string;
  operator: boolean;
  attachment_bytes: number;
  jaeger: string | null;
}

export interface MemberTool {
  name: string;
  description: string;
  needs_approval: boolean;
  reserved: boolean;
  server: string | null;
}

export interface Member {
  name: string;
  description: string;
  is_owner: boolean;
  is_workflow: boolean;
  model: string | null;
  links: { to: number; relation: "asks" | "starts" | "step" | "handoff" }[];
  tools: MemberTool[];
}

export interface Members {
  members: Member[];
  connections: { server: string; activity: string; restarts: number }[];
}

export interface Schedule {
  name: string;
  cron: string;
  zone: string;
  paused: boolean;
  next: string | null;
  last: { at: string; thread: string; status: string; error: string | null } | null;
}

export interface FileBody {
  media_type: string;
  name?: string;
  base64: string;
}

export interface Block {
  text?: string;
  call?: { id: string; tool: string; arguments: string };
  result?: { call: string; text: string; is_error: boolean; attachments?: FileBody[] };
  attachment?: FileBody;
}

export interface Message {
  role: string;
  author?: string;
  content: Block[];
}

export interface ModelCall {
  position: number;
  agent: string;
  invocation: string;
  usage?: Usage;
}

export interface SentRequest extends ModelCall {
  instructions: string;
  tools: { name: string; description: string }[];
  messages: Message[];
  reply?: Message;
}
