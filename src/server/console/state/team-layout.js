// Places a team's agents in columns, each to the right of all that ask it, and routes the arrows between the cards.

/** @import { Member } from "../types.js" */

export const CARD_WIDTH = 210;
export const SHOWN_TOOLS = 6;
const HEADER_HEIGHT = 58;
const TOOL_HEIGHT = 22;
const COLUMN_GAP = 110;
const ROW_GAP = 18;
/** The level end of an arrow, on which its label stands. */
const LABEL_WIDTH = 50;
/** How far the innermost arc reaches from its column, and how much further each one around it does. */
const ARC_REACH = 34;
const ARC_STEP = 16;

/**
 * @typedef {object} Link All links of one kind between two agents.
 * @property {number} from
 * @property {number} to
 * @property {string} relation
 * @property {number[]} steps
 * @property {boolean} isMutual
 */
/** @typedef {{x: number, y: number, height: number}} Slot A card, or the lane in which an arrow crosses a column. */
/** @typedef {Slot & {member: Member}} Card */
/** @typedef {{relation: string, label: string, path: string, x: number, y: number, heads: [boolean, boolean]}} Edge */

/**
 * @param {Member[]} members
 * @returns {{cards: Card[], edges: Edge[], width: number, height: number}}
 */
export function layOutTeam(members) {
  const columns = columnsOf(members);
  const cards = members.map((member, index) => {
    const lines = Math.min(member.tools.length, SHOWN_TOOLS + 1);
    const height = HEADER_HEIGHT + (lines > 0 ? lines * TOOL_HEIGHT + 12 : 0);
    return { member, x: columns[index] * (CARD_WIDTH + COLUMN_GAP), y: 0, height };
  });
  const links = mergeLinks(members);
  const crossing = links.filter(({ from, to }) => columns[from] !== columns[to]);
  const routes = crossing.map(({ from, to }) => routeBetween(cards[from], cards[to]));
  const height = stack(cards, routes);

  const within = links.filter(({ from, to }) => columns[from] === columns[to]);
  const depths = nestingOf(within, cards);
  const margins = within.map(({ from }, index) => (columns[from] === 0 ? reachOf(depths[index]) : 0));
  const margin = Math.max(0, ...margins);
  for (const slot of new Set([...cards, ...routes.flat()])) slot.x += margin;
  return {
    cards,
    edges: [
      ...crossing.map((link, index) => curve(link, routes[index], cards)),
      ...within.map((link, index) => arc(link, depths[index], cards)),
    ],
    width: Math.max(...cards.map((card) => card.x)) + CARD_WIDTH,
    height,
  };
}

/**
 * An agent is made before those that ask it, so the asks form no circle.
 * @param {Member[]} members
 */
function columnsOf(members) {
  const columns = members.map(() => 0);
  const push = (/** @type {number} */ from) => {
    for (const { to, relation } of members[from].links) {
      if (relation === "handoff" || columns[to] > columns[from]) continue;
      columns[to] = columns[from] + 1;
      push(to);
    }
  };
  for (const index of members.keys()) push(index);
  return columns;
}

/** @param {Member[]} members */
function mergeLinks(members) {
  /** @type {Map<string, Link>} */
  const merged = new Map();
  for (const [from, member] of members.entries()) {
    let step = 0;
    for (const { to, relation } of member.links) {
      const back = merged.get(`${to} ${from} ${relation}`);
      const link = back ??
        merged.get(`${from} ${to} ${relation}`) ?? { from, to, relation, steps: [], isMutual: false };
      link.isMutual ||= Boolean(back);
      if (relation === "step") link.steps.push(++step);
      merged.set(`${link.from} ${link.to} ${relation}`, link);
    }
  }
  return [...merged.values()];
}

/**
 * The two cards from left to right, with a lane in each column between them, so that no arrow runs behind a card.
 * @param {Slot} one
 * @param {Slot} other
 */
function routeBetween(one, other) {
  const [left, right] = one.x < other.x ? [one, other] : [other, one];
  const route = [left];
  for (let x = left.x + CARD_WIDTH + COLUMN_GAP; x < right.x; x += CARD_WIDTH + COLUMN_GAP) {
    route.push({ x, y: 0, height: 0 });
  }
  return [...route, right];
}

/**
 * Gives each slot its `y`, in the order of what leads to it, so that few arrows cross. Returns the picture's height.
 * @param {Slot[]} cards
 * @param {Slot[][]} routes
 */
function stack(cards, routes) {
  const steps = routes.flatMap((route) => route.slice(1).map((slot, index) => ({ slot, source: route[index] })));
  const pull = (/** @type {Slot} */ slot) => {
    const into = steps.filter((step) => step.slot === slot);
    return into.reduce((sum, { source }) => sum + source.y / into.length, 0);
  };
  const heightOf = (/** @type {Slot[]} */ column) =>
    column.reduce((sum, slot) => sum + slot.height + ROW_GAP, -ROW_GAP);

  const slots = [...new Set([...cards, ...routes.flat()])];
  const lefts = [...new Set(slots.map((slot) => slot.x))].sort((one, other) => one - other);
  const columns = lefts.map((x) => slots.filter((slot) => slot.x === x));
  const height = Math.max(...columns.map(heightOf));
  for (const column of columns) {
    let y = (height - heightOf(column)) / 2;
    for (const slot of column.sort((one, other) => pull(one) - pull(other))) {
      slot.y = y;
      y += slot.height + ROW_GAP;
    }
  }
  return height;
}

/**
 * An arrow between columns. Its path goes from left to right, whichever way it points.
 * @param {Link} link
 * @param {Slot[]} route
 * @param {Card[]} cards
 * @returns {Edge}
 */
function curve({ from, relation, steps, isMutual }, route, cards) {
  // Two agents may be linked in several ways, so each kind meets a card at a height of its own.
  const offset = HEADER_HEIGHT / 2 + (relation === "handoff" ? 16 : relation === "starts" ? -12 : 0);
  const levelOf = (/** @type {Slot} */ slot) => slot.y + Math.min(slot.height, offset);
  let y = levelOf(route[0]);
  let path = `M${route[0].x + CARD_WIDTH},${y}`;
  for (const slot of route.slice(1)) {
    const start = slot.x - COLUMN_GAP;
    const end = slot.x - (steps.length > 0 ? LABEL_WIDTH : 14);
    const middle = (start + end) / 2;
    path += ` H${start} C${middle},${y} ${middle},${levelOf(slot)} ${end},${levelOf(slot)} H${slot.x}`;
    y = levelOf(slot);
  }
  const pointsRight = route[0] === cards[from];
  const label = steps.length > 0 ? `step ${steps.join(", ")}` : "";
  const x = route[route.length - 1].x - 12;
  return { relation, label, path, x, y: y - 6, heads: [isMutual || !pointsRight, isMutual || pointsRight] };
}

/**
 * For each link within a column, how many arcs lie inside its own. Arcs that overlap get different numbers.
 * @param {Link[]} links
 * @param {Card[]} cards
 */
function nestingOf(links, cards) {
  const spans = links.map(({ from, to }) => {
    const [top, bottom] = [cards[from].y, cards[to].y].sort((one, other) => one - other);
    return { x: cards[from].x, top, bottom, depth: -1 };
  });
  for (const span of spans.toSorted((one, other) => one.bottom - one.top - (other.bottom - other.top))) {
    const met = spans.filter((other) => other.x === span.x && other.top < span.bottom && span.top < other.bottom);
    span.depth = Math.max(...met.map((other) => other.depth), -1) + 1;
  }
  return spans.map((span) => span.depth);
}

/** @param {number} depth */
function reachOf(depth) {
  return ARC_REACH + depth * ARC_STEP;
}

/**
 * A handoff within a column, as a bracket to the left of it.
 * @param {Link} link
 * @param {number} depth
 * @param {Card[]} cards
 * @returns {Edge}
 */
function arc({ from, to, relation, isMutual }, depth, cards) {
  const { x } = cards[from];
  const way = cards[to].y > cards[from].y ? 1 : -1;
  // An inner bracket also meets its cards further in, so that it crosses no outer one.
  const inset = way * Math.max(2, 22 - depth * 7);
  const start = cards[from].y + HEADER_HEIGHT / 2 + inset;
  const end = cards[to].y + HEADER_HEIGHT / 2 - inset;
  const side = x - reachOf(depth) + 2;
  const turn = Math.min(10, Math.abs(end - start) / 2);
  const there = `M${x},${start} H${side + turn} Q${side},${start} ${side},${start + way * turn}`;
  const path = `${there} V${end - way * turn} Q${side},${end} ${side + turn},${end} H${x}`;
  return { relation, label: "", path, x: side, y: start, heads: [isMutual, true] };
}
