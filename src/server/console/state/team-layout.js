// Places a team's agents in columns: each to the right of all that ask it.

/** @import { Member } from "../types.js" */

export const CARD_WIDTH = 220;
export const SHOWN_TOOLS = 6;
const HEADER_HEIGHT = 58;
const TOOL_HEIGHT = 22;
const COLUMN_GAP = 170;
const LABEL_WIDTH = 56;
const ROW_GAP = 18;
/** Room for the arcs of handoffs. */
const LEFT_MARGIN = 110;

/** @typedef {{member: Member, x: number, y: number, height: number}} Card */
/** @typedef {{path: string, relation: string, label: string, x: number, y: number}} Edge */

/**
 * @param {Member[]} members
 * @returns {{cards: Card[], edges: Edge[], width: number, height: number}}
 */
export function layOutTeam(members) {
  const columns = columnsOf(members);
  /** @type {number[]} */
  const heights = [];
  const cards = members.map((member, index) => {
    const column = columns[index];
    const lines = Math.min(member.tools.length, SHOWN_TOOLS + 1);
    const height = HEADER_HEIGHT + (lines > 0 ? lines * TOOL_HEIGHT + 12 : 0);
    const y = heights[column] ?? 0;
    heights[column] = y + height + ROW_GAP;
    return { member, x: LEFT_MARGIN + column * (CARD_WIDTH + COLUMN_GAP), y, height };
  });

  const tallest = Math.max(ROW_GAP, ...heights.filter(Boolean));
  for (const [index, card] of cards.entries()) card.y += (tallest - heights[columns[index]]) / 2;
  return {
    cards,
    edges: cards.flatMap((card) => edgesOf(card, cards)),
    width: LEFT_MARGIN + heights.length * (CARD_WIDTH + COLUMN_GAP) - COLUMN_GAP,
    height: tallest - ROW_GAP,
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

/**
 * @param {Card} from
 * @param {Card[]} cards
 * @returns {Edge[]}
 */
function edgesOf(from, cards) {
  let steps = 0;
  return from.member.links.map(({ to, relation }) => {
    if (relation === "step") steps += 1;
    const label = relation === "step" ? `step ${steps}` : relation;
    const target = cards[to];
    // A handoff meets a card lower than an ask, since two agents may be linked by both.
    const offset = HEADER_HEIGHT / 2 + (relation === "handoff" ? 18 : 0);
    return { relation, label, ...(target.x === from.x ? arc(from, target) : curve(from, target, offset)) };
  });
}

/**
 * Between two columns.
 * @param {Card} from
 * @param {Card} to
 * @param {number} offset From the top of each card.
 */
function curve(from, to, offset) {
  const direction = Math.sign(to.x - from.x);
  const [startX, endX] = direction > 0 ? [from.x + CARD_WIDTH, to.x] : [from.x, to.x + CARD_WIDTH];
  const startY = from.y + offset;
  const endY = to.y + offset;
  const bend = direction * COLUMN_GAP * 0.3;
  // The last stretch is level, for the label.
  const level = endX - direction * LABEL_WIDTH;
  const path = `M${startX},${startY} C${startX + bend},${startY} ${level - bend},${endY} ${level},${endY} H${endX}`;
  return { path, x: (level + endX) / 2 - direction * 4, y: endY - 6 };
}

/**
 * Within a column. The way back lies outside the way there.
 * @param {Card} from
 * @param {Card} to
 */
function arc(from, to) {
  const isDown = to.y > from.y;
  const inset = isDown ? 12 : -12;
  const reach = isDown ? 50 : 105;
  const top = Math.min(from.y, to.y) + HEADER_HEIGHT / 2 + inset;
  const bottom = Math.max(from.y, to.y) + HEADER_HEIGHT / 2 - inset;
  const [startY, endY] = isDown ? [top, bottom] : [bottom, top];
  const path = `M${from.x},${startY} C${to.x - reach},${startY} ${to.x - reach},${endY} ${to.x},${endY}`;
  return { path, x: to.x - reach * 0.75, y: (top + bottom) / 2 + inset };
}
