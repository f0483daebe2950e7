// A run as rows of a tree, and as bars on a scale of time.

/** @import { Agent, Phase, Run } from "./types.js" */

/** A time in which nothing was at work takes at most this share of the working time's width. */
const GAP_SHARE = 0.15;

/** @typedef {{agent: Agent, depth: number}} Row */
/** @typedef {{kind: Phase["kind"], from: number, to: number}} Span */

/**
 * The agents from the top down. With a filter, those that pass it and their supervisors.
 * @param {Run} run
 * @param {Set<string>} collapsed
 * @param {(agent: Agent) => boolean} [passes]
 * @returns {Row[]}
 */
export function treeRows(run, collapsed, passes = () => true) {
  /** @type {(agent: Agent, depth: number) => Row[]} */
  const rowsOf = (agent, depth) => {
    const below = agent.children.flatMap((child) => rowsOf(child, depth + 1));
    if (below.length === 0 && !passes(agent)) return [];
    return collapsed.has(agent.id) ? [{ agent, depth }] : [{ agent, depth }, ...below];
  };
  return run.owners.flatMap((owner) => rowsOf(owner, 0));
}

/**
 * @param {Agent} agent
 * @param {number} now Where a phase that goes on is drawn to.
 * @returns {Span[]}
 */
export function spansOf({ phases }, now) {
  const spans = phases.map(({ kind, at }, index) => ({
    kind,
    from: at,
    to: phases[index + 1]?.at ?? Math.max(at, now),
  }));
  return spans.filter((span) => span.kind !== "ended");
}

/** @param {Span} span */
function isWork({ kind }) {
  return kind === "thinking" || kind === "calling";
}

/**
 * How long an agent has worked, without its waits.
 * @param {Agent} agent
 * @param {number} now
 */
export function workingTime(agent, now) {
  return spansOf(agent, now).reduce((sum, span) => (isWork(span) ? sum + span.to - span.from : sum), 0);
}

/**
 * @typedef {object} Scale
 * @property {(time: number) => number} place From 0 to 1.
 * @property {(place: number) => number} timeAt The time since the start, at a place.
 * @property {number} start
 * @property {number} worked The time in which anything was at work.
 * @property {number} idle The rest.
 */

/**
 * A scale on which long waits are shortened, so that a day's wait does not hide a second's work.
 * @param {Run} run
 * @param {number} now
 * @returns {Scale}
 */
export function timeScale(run, now) {
  const spans = run.agents.flatMap((agent) => spansOf(agent, now)).sort((one, other) => one.from - other.from);
  const start = spans[0]?.from ?? now;
  const end = spans.reduce((latest, span) => Math.max(latest, span.to), start);

  const gaps = [];
  let reached = start;
  for (const span of [...spans.filter(isWork), { from: end, to: end }]) {
    if (span.from > reached) gaps.push({ from: reached, length: span.from - reached });
    reached = Math.max(reached, span.to);
  }
  const idle = gaps.reduce((sum, gap) => sum + gap.length, 0);
  const worked = end - start - idle;
  const longest = Math.max(1, worked * GAP_SHARE);
  const shortened = gaps.filter((gap) => gap.length > longest);

  const distance = (/** @type {number} */ time) => {
    let cut = 0;
    for (const { from, length } of shortened) {
      cut += Math.min(Math.max(time - from, 0), length) * (1 - longest / length);
    }
    return time - start - cut;
  };
  const width = distance(end) || 1;
  const timeAt = (/** @type {number} */ place) => {
    let elapsed = place * width;
    for (const { from, length } of shortened) {
      const within = Math.min(Math.max(elapsed - (from - start), 0), longest);
      elapsed += within * (length / longest - 1);
    }
    return elapsed;
  };
  return { place: (time) => distance(time) / width, timeAt, start, worked, idle };
}
