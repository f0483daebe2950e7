// The open thread, and what a person does with it.

import { follow, get, post } from "./api.js";
import { showApprovals, showMessages, showWaits } from "./chat.js";
import { $, make, reconcile, setText } from "./dom.js";
import { RunTree } from "./tree.js";

/** @param {unknown} error */
const showError = (error) => setText($("problem"), error instanceof Error ? error.message : String(error));

const team = await get("team").catch(showError);

class View {
  /** @param {string} id */
  constructor(id) {
    this.id = id;
    this.path = `threads/${encodeURIComponent(id)}`;
    this.tree = new RunTree();
    this.following = new AbortController();
    /** @type {any} */
    this.thread = undefined;
    /** @type {any} */
    this.outcome = undefined;
    /** @type {any[]} */
    this.actors = [];
    /** The owner's reply, until the thread has it. */
    this.draft = { agent: "", text: "", isWhole: false };
    this.isRunning = false;
    this.isStale = false;
    this.loads = 0;
  }

  async open() {
    await this.load();
    const events = this.thread ? await get(`${this.path}/events`) : [];
    const run = events.findLast((/** @type {any} */ event) => !event.background)?.run;
    // Following would carry the work on, which is for a person to choose.
    if (run && !["interrupted", "parked"].includes(this.thread.status)) this.watch(run);
  }

  async load() {
    const load = ++this.loads;
    const draft = this.draft;
    const wasWhole = draft.isWhole;
    this.isStale = false;
    const thread = await get(this.path).catch((error) => (error.status === 404 ? undefined : Promise.reject(error)));
    if (load !== this.loads) return;
    this.thread = thread;
    if (wasWhole) draft.text = "";
  }

  /** @param {string} run */
  watch(run) {
    this.following.abort();
    const { signal } = (this.following = new AbortController());
    this.apply({ type: "reset" });
    follow(`${this.path}/runs/${run}/events`, signal, (event) => this.apply(event)).catch((error) => {
      this.isRunning = false;
      showError(error);
    });
  }

  /** @param {any} event */
  apply(event) {
    const isOwner = event.invocation && !event.parent;
    if (event.type === "reset") this.tree = new RunTree();
    this.tree.apply(event);
    // Only a committed event has an index. Text that has one is a whole reply.
    const isCommitted = event.index !== undefined;
    if (isCommitted && (isOwner || /^(approval|wait)_/.test(event.type))) this.isStale = true;
    if (event.type === "reset" || event.type === "run_started") {
      this.outcome = undefined;
      this.isRunning = true;
      this.isStale = true;
      this.draft.text = "";
    } else if (event.type === "run_finished") {
      this.outcome = event;
      this.isRunning = false;
      this.isStale = true;
      this.draft.isWhole = true;
      listThreads().catch(showError);
    } else if (isOwner && event.type === "text") {
      if (this.draft.isWhole || !this.draft.text) this.draft = { agent: event.agent, text: "", isWhole: false };
      this.draft.text += event.text;
      this.draft.isWhole = isCommitted;
    } else if (isOwner && (event.type === "model_retry" || event.type === "agent_restarted")) {
      this.draft.text = "";
    } else if (isOwner && event.type === "model_replied") {
      this.draft.isWhole = true;
    }
  }

  /**
   * Sends a request, and follows the run that comes of it.
   * @param {string} route
   * @param {object} [body]
   */
  async act(route, body) {
    showError("");
    const state = await post(`${this.path}/${route}`, body);
    if (state) this.watch(state.run);
    await Promise.all([this.load(), listThreads()]);
  }

  /** @param {import("./tree.js").TreeNode} node */
  async showHistory({ key, agent, parent }) {
    const path = `${this.path}/histories/${encodeURIComponent(key)}`;
    const noneIfMissing = (/** @type {any} */ error) => (error.status === 404 ? [] : Promise.reject(error));
    const messages = parent ? await get(path).catch(noneIfMissing) : this.thread.messages;
    const note = messages.length ? "" : ": nothing is committed before its first reply";
    setText($("history-title"), `History of ${agent}${note}`);
    $("history-messages").replaceChildren();
    showMessages($("history-messages"), messages);
    $("history").showModal();
  }

  status() {
    if (this.isRunning) return "Running";
    if (!this.outcome) return this.thread?.status ?? "";
    const { status, usage, error, reason, text } = this.outcome;
    if (status === "failed") return `Failed: ${error}`;
    const partial = usage.cost_at_least ? `${usage.cost_at_least.toFixed(4)} or more` : "unknown";
    const cost = usage.model_calls ? `, cost ${usage.cost?.toFixed(4) ?? partial}` : "";
    const ending = reason ? `Stopped (${reason.name ?? reason.kind}): ${text.slice(0, 200)}` : status.replace(/./, (/** @type {string} */ c) => c.toUpperCase());
    return `${ending} · ${usage.model_calls} model calls, ${usage.input_tokens + usage.output_tokens} tokens${cost}`;
  }

  draw() {
    const { scrollTop, scrollHeight, clientHeight } = $("scroll");
    const [trace, jaeger] = [this.outcome?.trace_id, /^https?:\/\//.test(team.jaeger) && team.jaeger];
    setText($("owner"), this.thread?.owner ?? team.agents[0].name);
    setText($("status"), this.status());
    $("trace").hidden = !(trace && jaeger);
    if (trace && jaeger) $("trace").href = `${jaeger.replace(/\/$/, "")}/trace/${trace}`;
    $("stop").hidden = !this.isRunning;
    $("resume").hidden = this.isRunning || !["interrupted", "parked", "failed"].includes(this.outcome?.status ?? this.thread?.status);
    setText($("send"), this.isRunning ? "Steer" : "Send");

    showMessages($("messages"), this.thread?.messages ?? []);
    const drafts = this.draft.text ? [{ key: this.draft.agent }] : [];
    const create = () => make("li", { className: "message" }, make("b", {}, this.draft.agent), make("p", {}));
    reconcile($("draft"), drafts, create, (row) => setText(row.lastChild, this.draft.text));
    showApprovals($("approvals"), this.thread?.approvals ?? [], team.operator, (id, decision) => {
      this.act(`approvals/${encodeURIComponent(id)}`, decision).catch(showError);
      $("prompt").focus();
    });
    showWaits($("waits"), this.thread?.waits ?? [], (id, value) => {
      this.act(`waits/${encodeURIComponent(id)}`, { value }).catch(showError);
    });
    if (scrollTop + clientHeight >= scrollHeight - 40) $("scroll").scrollTop = $("scroll").scrollHeight;

    /** @param {{key: string}} node */
    const kill = ({ key }) => post(`${this.path}/kill`, { agent: key }).catch(showError);
    this.tree.drawTree(this.actors, (node) => this.showHistory(node).catch(showError), team.operator ? kill : undefined);
    this.tree.drawTimeline();
  }
}

let view = new View("");

/** @param {string} [id] The thread to show. Default: a new one. */
function show(id) {
  const stamp = new Date().toISOString().slice(0, 16).replace(/[T:]/g, "-");
  view.following.abort();
  view = new View(id ?? `${stamp}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`);
  history.replaceState(null, "", `${location.pathname}#${encodeURIComponent(view.id)}`);
  ["messages", "approvals", "waits", "tree", "problem"].forEach((list) => $(list).replaceChildren());
  if (id) view.open().catch(showError);
  listThreads().catch(showError);
}

async function listThreads() {
  /** @type {any[]} */
  const threads = await get("threads?limit=1000");
  const rows = threads.sort((a, b) => b.updated.localeCompare(a.updated)).map((thread) => ({ key: thread.id, ...thread }));
  /** @param {{key: string, owner: string, status: string}} thread */
  const create = ({ key }) =>
    make("li", {}, make("button", { title: key, onclick: () => show(key) }, make("span", { className: "name" }, key), make("small", {})));
  reconcile($("threads"), rows, create, ({ firstChild: button }, { key, owner, status }) => {
    button.ariaCurrent = String(key === view.id);
    setText(button.lastChild, `${owner} · ${status}`);
  });
}

$("new").onclick = () => {
  show();
  $("prompt").focus();
};
$("stop").onclick = () => view.act("cancel").catch(showError);
$("resume").onclick = () => view.act("resume").catch(showError);
$("prompt").onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("composer").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  const text = $("prompt").value;
  if (!text.trim()) return;
  $("prompt").value = "";
  (view.isRunning ? view.act("steer", { message: text }) : view.act("runs", { prompt: text })).catch((error) => {
    $("prompt").value ||= text;
    showError(error);
  });
};

show(decodeURIComponent(location.hash.slice(1)) || undefined);
setInterval(() => view.draw(), 60);
for (let tick = 0; ; tick++) {
  const polled = view;
  if (polled.isStale) await polled.load().catch(showError);
  if (polled.thread && tick % (polled.isRunning ? 3 : 10) === 0) polled.actors = await get(`${polled.path}/actors`).catch(() => []);
  await new Promise((resolve) => setTimeout(resolve, 100));
}
