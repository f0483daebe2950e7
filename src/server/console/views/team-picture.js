// The team as cards and arrows.

/** @import { Card, Edge } from "../state/team-layout.js" */
/** @import { Member } from "../types.js" */

import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { html } from "../lib/html.js";
import { CARD_WIDTH, SHOWN_TOOLS, layOutTeam } from "../state/team-layout.js";
import { Icon } from "./icon.js";

/** A picture that would be smaller than this scrolls. */
const SMALLEST_ZOOM = 0.5;
const LEGEND = { asks: "asks", starts: "starts in the background", handoff: "hands off" };

/** @param {{members: Member[]}} props */
export function TeamPicture({ members }) {
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  const [room, setRoom] = useState(Infinity);
  useLayoutEffect(() => {
    const resizes = new ResizeObserver(([entry]) => setRoom(entry.contentRect.width));
    if (frame.current) resizes.observe(frame.current);
    return () => resizes.disconnect();
  }, []);

  const { cards, edges, width, height } = layOutTeam(members);
  const zoom = Math.min(1, Math.max(SMALLEST_ZOOM, (room - 1) / width));
  const handoffs = members.flatMap((member) => member.links).filter((link) => link.relation === "handoff");
  const handedTo = new Set(handoffs.map((link) => link.to));
  return html`
    <figure class="picture" aria-label="Who asks whom, and who hands off to whom">
      <div ref=${frame} class="view" tabindex="0">
        <div class="canvas" style=${{ width: `${width}px`, height: `${height}px`, zoom }}>
          <svg width=${width} height=${height} aria-hidden="true">
            ${["ask", "handoff"].map((kind) => html`
              <marker id="arrow-${kind}" viewBox="0 0 8 8" refX="7.5" refY="4" markerWidth="9" markerHeight="9"
                markerUnits="userSpaceOnUse" orient="auto-start-reverse"><path d="M0 0L8 4 0 8z" /></marker>
            `)}
            ${edges.map((edge) => html`<${Arrow} edge=${edge} />`)}
          </svg>
          ${cards.map((card, index) => html`
            <${MemberBox} card=${card} isEntry=${index === 0} isHandedTo=${handedTo.has(index)} />
          `)}
        </div>
      </div>
      <figcaption class="legend">
        ${Object.entries(LEGEND).map(([relation, text]) => html`<span><i data-relation=${relation} />${text}</span>`)}
        <span><${Icon} name="lock" />needs an approval</span>
        ${width * zoom > room && html`<span>Scroll sideways for the rest</span>`}
      </figcaption>
    </figure>
  `;
}

/** @param {{edge: Edge}} props */
function Arrow({ edge: { relation, path, heads, label, x, y } }) {
  const head = `url(#arrow-${relation === "handoff" ? "handoff" : "ask"})`;
  const [start, end] = heads.map((hasHead) => (hasHead ? head : undefined));
  return html`
    <path class="edge" data-relation=${relation} d=${path} marker-start=${start} marker-end=${end} />
    ${label && html`<text x=${x} y=${y}>${label}</text>`}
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
