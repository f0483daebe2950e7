// The agents of the latest run, as a tree and as a timeline.

import { $, make, reconcile, setText } from "./dom.js";

/**
 * An attempt lasts from an agent's start or restart until it ends or dies.
 * @typedef {{start: number, end?: number, state: string}} Attempt
 * @typedef {{key: string, agent: string, parent?: string, state: string, restarts: number, attempts: Attempt[]}} TreeNode
 */

/** More rows would only slow the page down. */
const MAX_ROWS = 200;

export class RunTree {
  /** @type {Map<string, TreeNode>} */
  nodes = new Map();
  /** When the latest event came, by the server's clock and by this one. */
  clock = { server: 0, own: 0 };
  /** The time of the latest event that an agent had. */
  lastActive = 0;

  /** @param {any} event */
  apply({ type, invocation, agent, parent, status, at }) {
    if (at && at >= this.now()) this.clock = { server: at, own: performance.now() };
    // The time of `run_finished` is when it was read, which may be long after the run.
    if (type === "run_finished") this.nodes.forEach((node) => this.end(node, status, this.lastActive));
    if (!invocation) return;
    this.lastActive = at;
    /** @type {TreeNode} */
    const node = this.nodes.get(invocation) ?? { key: invocation, agent, parent, state: "", restarts: 0, attempts: [] };
    this.nodes.set(invocation, node);
    if (type === "agent_started" && node.state !== "working") {
      node.attempts.push({ start: at, state: "working" });
      node.state = "working";
    } else if (type === "agent_restarted") {
      node.restarts += 1;
      this.end(node, "killed", at);
    } else if (type === "agent_finished" || type === "handoff") {
      this.end(node, status ?? "handed off", at);
    }
  }

  /**
   * Ends an agent and the subagents that it still had.
   * @param {TreeNode} node
   * @param {string} state
   * @param {number} at
   */
  end(node, state, at) {
    if (node.state !== "working") return;
    node.state = state;
    Object.assign(node.attempts.at(-1) ?? {}, { end: at, state });
    this.nodes.forEach((child) => child.parent === node.key && this.end(child, state, at));
  }

  now() {
    return this.clock.server && this.clock.server + performance.now() - this.clock.own;
  }

  /** The nodes depth first, each with its depth. */
  ordered() {
    const children = Map.groupBy(this.nodes.values(), ({ parent }) => (this.nodes.has(parent ?? "") ? parent : ""));
    /** @type {(key: string, depth: number) => (TreeNode & {depth: number})[]} */
    const below = (key, depth) =>
      (children.get(key) ?? []).flatMap((node) => [{ ...node, depth }, ...below(node.key, depth + 1)]);
    return below("", 2);
  }

  /**
   * @param {any[]} actors
   * @param {(node: TreeNode) => void} open
   * @param {((node: TreeNode) => void) | undefined} kill
   */
  drawTree(actors, open, kill) {
    const live = new Map(actors.map((actor) => [actor.invocation ?? (actor.server ? `mcp ${actor.server}` : "thread"), actor]));
    /** @type {(key: string, agent: string, depth: number, state: string) => any} */
    const fixed = (key, agent, depth, state) => ({ key, agent, depth, state, restarts: 0, isFixed: true });
    const nodes = this.ordered();
    const rows = [
      fixed("runtime", "runtime", 0, ""),
      ...actors.filter(({ server }) => server).map(({ server }) => fixed(`mcp ${server}`, `MCP ${server}`, 1, "")),
      fixed("thread", "thread", 1, "asleep"),
      ...nodes.slice(0, MAX_ROWS),
      ...(nodes.length > MAX_ROWS ? [fixed("more", `and ${nodes.length - MAX_ROWS} more`, 2, "")] : []),
    ];
    // A row's line goes up to its parent or to its elder sibling.
    rows.forEach((row, at) => (row.rise = at - rows.findLastIndex((above, index) => index < at && above.depth <= row.depth)));
    /** @param {any} row */
    const create = (row) =>
      make(
        "li",
        {},
        make("span", { className: "dot" }),
        row.isFixed
          ? make("span", { className: "name" }, row.agent)
          : make("button", { className: "plain name", title: "Open its history", onclick: () => open(row) }, row.agent),
        make("small", {}),
        make("span", { className: "restarts" }),
        make("button", { className: "kill", ariaLabel: `Kill ${row.agent}`, onclick: () => kill?.(row) }, "Kill"),
      );
    reconcile($("tree"), rows, create, (element, { key, depth, rise, state, restarts, isFixed }) => {
      const [, , label, badge, button] = element.children;
      const actor = isFixed || state === "working" ? live.get(key) : undefined;
      const count = Math.max(restarts, actor?.restarts ?? 0);
      element.style.setProperty("--depth", depth);
      element.style.setProperty("--rise", rise);
      element.dataset.state = actor?.activity ?? state;
      setText(label, element.dataset.state);
      setText(badge, count ? `restarted ${count}×` : "");
      button.hidden = isFixed || !kill || !["working", "killed"].includes(state);
    });
  }

  drawTimeline() {
    const now = this.now();
    const rows = this.ordered().filter(({ attempts }) => attempts.length);
    const attempts = rows.flatMap((row) => row.attempts);
    const start = attempts.reduce((first, attempt) => Math.min(first, attempt.start), Infinity);
    const length = attempts.reduce((last, attempt) => Math.max(last, attempt.end ?? now), start + 1) - start;
    /** @param {number} time */
    const seconds = (time) => `${(time / 1000).toFixed(1)} s`;
    setText($("elapsed"), attempts.length ? seconds(length) : "");
    /** @param {TreeNode} row */
    const create = ({ agent }) =>
      make("li", {}, make("span", { className: "name" }, agent), make("div", { className: "track" }), make("small", {}));
    reconcile($("timeline"), rows.slice(0, MAX_ROWS), create, (element, node) => {
      const bars = node.attempts.map(({ start: from, end, state }, at) => ({
        key: String(at),
        state,
        from,
        time: Math.max(0, (end ?? now) - from),
      }));
      reconcile(element.children[1], bars, () => make("span", { className: "bar" }), (bar, { state, from, time }) => {
        bar.title = bar.dataset.state = state;
        bar.style.left = `${(100 * (from - start)) / length}%`;
        bar.style.width = `${(100 * time) / length}%`;
      });
      setText(element.children[2], seconds(bars.reduce((sum, bar) => sum + bar.time, 0)));
    });
  }
}
