// The team as cards and arrows.

/** @import { Card } from "../state/team-layout.js" */
/** @import { Member } from "../types.js" */

import { html } from "../lib/html.js";
import { CARD_WIDTH, SHOWN_TOOLS, layOutTeam } from "../state/team-layout.js";
import { Icon } from "./icon.js";

/** @param {{members: Member[]}} props */
export function TeamPicture({ members }) {
  const { cards, edges, width, height } = layOutTeam(members);
  const handoffs = members.flatMap((member) => member.links).filter((link) => link.relation === "handoff");
  const handedTo = new Set(handoffs.map((link) => link.to));
  return html`
    <figure class="picture" tabindex="0" aria-label="Who asks whom, and who hands off to whom">
      <div class="canvas" style=${{ width: `${width}px`, height: `${height}px` }}>
        <svg width=${width} height=${height} aria-hidden="true">
          ${["ask", "handoff"].map((kind) => html`
            <marker id="arrow-${kind}" viewBox="0 0 8 8" refX="7.5" refY="4" markerWidth="9" markerHeight="9"
              markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4 0 8z" /></marker>
          `)}
          ${edges.map(({ path, relation }) => html`
            <path class="edge" data-relation=${relation} d=${path}
              marker-end="url(#arrow-${relation === "handoff" ? "handoff" : "ask"})" />
          `)}
          ${edges.map(({ label, relation, x, y }) => html`
            <text data-relation=${relation} x=${x} y=${y}>${label}</text>
          `)}
        </svg>
        ${cards.map((card, index) => html`
          <${MemberBox} card=${card} isEntry=${index === 0} isHandedTo=${handedTo.has(index)} />
        `)}
      </div>
    </figure>
  `;
}

/** @param {{card: Card, isEntry: boolean, isHandedTo: boolean}} props */
function MemberBox({ card: { member, x, y, height }, isEntry, isHandedTo }) {
  const place = { left: `${x}px`, top: `${y}px`, width: `${CARD_WIDTH}px`, height: `${height}px` };
  const unlisted = member.tools.length - SHOWN_TOOLS;
  return html`
    <div class="node" data-owner=${isEntry || isHandedTo} style=${place}>
      <header>
        <p><b class="clip">${member.name}</b>${isEntry && html`<span class="tag" data-look="done">entry</span>`}</p>
        <p class="clip hint" title=${member.description}>${member.description}</p>
      </header>
      ${member.tools.length > 0 && html`
        <ul>
          ${member.tools.slice(0, SHOWN_TOOLS).map((tool) => html`
            <li title=${tool.needs_approval ? "Needs an approval" : undefined}>
              <code class="clip">${tool.name}</code>${tool.needs_approval && html`<${Icon} name="lock" />`}
            </li>
          `)}
          ${unlisted > 0 && html`<li class="hint">and ${unlisted} more</li>`}
        </ul>
      `}
    </div>
  `;
}
