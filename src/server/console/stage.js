// The agents of the latest run, as a tree and as a timeline.

import { $, make, reconcile, setText } from "./dom.js";

/**
 * One life of an agent's actor. Events from the journal have no times.
 * @typedef {{start?: number, end?: number, state: string}} Life
 * @typedef {{key: string, agent: string, parent?: string, state: string, restarts: number, lives: Life[]}} Player
 */

/** More rows would only slow the page down. */
const SHOWN = 200;

export class Stage {
  /** @type {Map<string, Player>} */
  players = new Map();
  /** When the latest event came, by the server's clock and by this one. */
  clock = { server: 0, own: 0 };

  /** @param {any} event */
  apply({ type, invocation, agent, parent, status, at }) {
    if (at && at >= this.now()) this.clock = { server: at, own: performance.now() };
    if (type === "run_finished") this.players.forEach((player) => this.end(player, status, at));
    if (!invocation) return;
    /** @type {Player} */
    const player = this.players.get(invocation) ?? { key: invocation, agent, parent, state: "", restarts: 0, lives: [] };
    this.players.set(invocation, player);
    if (type === "agent_started" && player.state !== "working") {
      player.lives.push({ start: at, state: "working" });
      player.state = "working";
    } else if (type === "agent_restarted") {
      player.restarts += 1;
      this.end(player, "killed", at);
    } else if (type === "agent_finished" || type === "handoff") {
      this.end(player, status ?? "handed off", at);
    }
  }

  /**
   * An agent's end is that of the subagents that it still had.
   * @param {Player} player
   * @param {string} state
   * @param {number} [at]
   */
  end(player, state, at) {
    if (player.state !== "working") return;
    player.state = state;
    Object.assign(player.lives.at(-1) ?? {}, { end: at, state });
    this.players.forEach((child) => child.parent === player.key && this.end(child, state, at));
  }

  now() {
    return this.clock.server && this.clock.server + performance.now() - this.clock.own;
  }

  /** Each before those that it asked, with its depth. */
  ordered() {
    const children = Map.groupBy(this.players.values(), ({ parent }) => (this.players.has(parent ?? "") ? parent : ""));
    /** @type {(key: string, depth: number) => (Player & {depth: number})[]} */
    const below = (key, depth) =>
      (children.get(key) ?? []).flatMap((player) => [{ ...player, depth }, ...below(player.key, depth + 1)]);
    return below("", 2);
  }

  /**
   * @param {any[]} actors
   * @param {(player: Player) => void} open
   * @param {((player: Player) => void) | undefined} kill
   */
  drawTree(actors, open, kill) {
    const live = new Map(actors.map((actor) => [actor.invocation ?? (actor.server ? `mcp ${actor.server}` : "thread"), actor]));
    /** @type {(key: string, agent: string, depth: number, state: string) => any} */
    const fixed = (key, agent, depth, state) => ({ key, agent, depth, state, restarts: 0, isFixed: true });
    const players = this.ordered();
    const rows = [
      fixed("runtime", "runtime", 0, ""),
      ...actors.filter(({ server }) => server).map(({ server }) => fixed(`mcp ${server}`, `MCP ${server}`, 1, "")),
      fixed("thread", "thread", 1, "asleep"),
      ...players.slice(0, SHOWN),
      ...(players.length > SHOWN ? [fixed("more", `and ${players.length - SHOWN} more`, 2, "")] : []),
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
    const rows = this.ordered().filter(({ lives }) => lives.some((life) => life.start));
    const lives = rows.flatMap((row) => row.lives).filter((life) => life.start);
    const start = lives.reduce((first, life) => Math.min(first, life.start ?? first), Infinity);
    const length = lives.reduce((last, life) => Math.max(last, life.end ?? now), start + 1) - start;
    /** @param {number} time */
    const seconds = (time) => `${(time / 1000).toFixed(1)} s`;
    setText($("elapsed"), lives.length ? seconds(length) : "");
    /** @param {Player} row */
    const create = ({ agent }) =>
      make("li", {}, make("span", { className: "name" }, agent), make("div", { className: "track" }), make("small", {}));
    reconcile($("timeline"), rows.slice(0, SHOWN), create, (element, player) => {
      const bars = player.lives.flatMap(({ start: from, end, state }, at) =>
        from ? [{ key: String(at), state, from, time: Math.max(0, (end ?? now) - from) }] : [],
      );
      reconcile(element.children[1], bars, () => make("span", { className: "bar" }), (bar, { state, from, time }) => {
        bar.title = bar.dataset.state = state;
        bar.style.left = `${(100 * (from - start)) / length}%`;
        bar.style.width = `${(100 * time) / length}%`;
      });
      setText(element.children[2], seconds(bars.reduce((sum, bar) => sum + bar.time, 0)));
    });
  }
}
