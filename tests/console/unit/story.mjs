// Builds a thread's events as the runtime emits them. See src/journal/events.rs, and src/id.rs for the ids.

import { emptyThread, fold } from "../../../src/server/console/state/fold.js";

export const USAGE = { model_calls: 1, input_tokens: 100, output_tokens: 10, cost: 0.25 };
export const OUTAGE = { error: "The model is away.", error_info: { code: "model" } };

export function foldAll(events) {
  const thread = emptyThread();
  for (const event of events) fold(thread, event);
  return thread;
}

/** Each item of a conversation in a few words. */
export function outline({ items }) {
  return items.map((item) => {
    if (item.kind === "message") return `${item.origin}: ${item.text}`;
    if (item.kind === "notice") return `notice: ${item.event.type}`;
    if (item.kind === "decision") return `decision: ${item.event?.type ?? "dropped"}`;
    const calls = item.calls.map((call) => `[${call.tool ?? call.agent.name}]`);
    return [`${item.agent.name}:`, item.text, ...calls].filter(Boolean).join(" ");
  });
}

export function overview(status, unread = []) {
  return { type: "thread", status, user: null, title: null, created: "2027-01-01T00:00:00Z", unread };
}

export class Story {
  events = [];
  /** Time passes only by `pass`. */
  now = 0;
  #position = 0;
  #ids = 0;

  /** The state after all events so far. */
  get thread() {
    return foldAll(this.events);
  }

  pass(milliseconds) {
    this.now += milliseconds;
  }

  nextNumber() {
    this.#ids += 1;
    return this.#ids;
  }

  /** The first owner of a run of which no event has told yet. */
  owner(name) {
    const run = `a${this.nextNumber()}`;
    return new Actor(this, { run, invocation: run, agent: name, path: [name] });
  }

  begin(name = "lead", prompt = "Go.", fields = {}) {
    const owner = this.owner(name);
    this.record([{ type: "run_started", run: owner.id }, { type: "agent_started", ...owner.source }]);
    return owner.emit({ type: "prompted", from: null, text: prompt, ...fields });
  }

  record(events) {
    this.#position += 1;
    this.events.push(...events.map((event, index) => ({ ...event, at: this.now, position: this.#position, index })));
  }

  transient(event) {
    this.events.push({ ...event, at: this.now, position: this.#position });
  }
}

/** One invocation of an agent. */
class Actor {
  #story;
  #tools = new Map();

  constructor(story, source) {
    this.#story = story;
    this.source = source;
    this.id = source.invocation;
  }

  /** What the fold has made of it. */
  get state() {
    return this.#story.thread.agents.get(this.id);
  }

  /** The events of one record. */
  emit(...happenings) {
    this.#story.record(happenings.map((happening) => ({ ...happening, ...this.source })));
    return this;
  }

  transient(happening) {
    this.#story.transient({ ...happening, ...this.source });
    return this;
  }

  stream(...pieces) {
    for (const text of pieces) this.transient({ type: "text", text });
    return this;
  }

  start() {
    return this.emit({ type: "agent_started" });
  }

  finish(status = "answered", fields = {}) {
    return this.emit({ type: "agent_finished", status, ...fields });
  }

  /** A model's reply, which gives the ids of its calls. Its `text` is empty for a reader to whom it was streamed. */
  reply(text, ...tools) {
    const calls = tools.map((tool) => this.#called(`${this.#turn}.${this.#story.nextNumber()}`, tool));
    this.emit(...(text ? [{ type: "text", text }] : []), { type: "model_replied", usage: USAGE }, ...calls);
    return calls.map(({ call }) => call);
  }

  answer(text) {
    this.reply(text);
    return this.finish();
  }

  call(tool) {
    return this.reply("", tool)[0];
  }

  result(call, text = "Done.", isError = false) {
    return this.emit({ type: "tool_finished", call, tool: this.#tools.get(call), text, is_error: isError });
  }

  /** The id of a workflow's next ask, call or wait. */
  step() {
    return `${this.id}.f0-${this.#story.nextNumber()}`;
  }

  /** A workflow's call of a tool. */
  callAsStep(tool) {
    const step = this.step();
    this.emit(this.#called(step, tool));
    return step;
  }

  /** The subagent that serves `call`, before any event of it. */
  child(name, call) {
    const path = [...this.source.path, name];
    const source = { ...this.source, agent: name, path, invocation: call, parent: this.id, parent_call: call };
    return new Actor(this.#story, source);
  }

  ask(name) {
    return this.child(name, this.call(`ask_${name}`)).start();
  }

  askAsStep(name) {
    return this.child(name, this.step()).start();
  }

  startTask(name) {
    const call = this.call(`start_${name}`);
    this.result(call, "Started.");
    const invocation = `${this.source.run}-t${this.#story.nextNumber()}`;
    return new Actor(this.#story, { ...this.child(name, call).source, invocation, background: true }).start();
  }

  /** Gives the next owner, before any event of it. */
  handOff(to) {
    this.result(this.call(`transfer_to_${to}`));
    this.emit({ type: "handoff", to, reason: null });
    const invocation = `${this.source.run}.h${this.#story.nextNumber()}`;
    return new Actor(this.#story, { ...this.source, agent: to, path: [to], invocation });
  }

  requestApproval(call, fields = {}) {
    const { agent, path } = this.source;
    const approval = { id: call, agent, path, tool: this.#tools.get(call), arguments: {}, reserved: false, ...fields };
    return this.emit({ type: "approval_requested", approval });
  }

  decide(call, fields = {}) {
    return this.emit({ type: "approval_decided", id: call, approved: true, by: "kim", ...fields });
  }

  /** Gives the wait's id. */
  wait(call, kind, fields = {}) {
    const { agent, path } = this.source;
    const id = `${call}.w1`;
    this.emit({ type: "wait_started", wait: { id, agent, path, kind, ...fields } });
    return id;
  }

  endWait(id, end = "answered", fields = {}) {
    return this.emit({ type: "wait_ended", id, end, by: null, ...fields });
  }

  /** All owners of a run number their calls within it. */
  get #turn() {
    return this.source.parent ? this.id : this.source.run;
  }

  #called(call, tool) {
    this.#tools.set(call, tool);
    return { type: "tool_called", call, tool, arguments: { query: "parcels" } };
  }
}
