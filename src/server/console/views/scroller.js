// A region that follows new text, but only while its reader is at the end.

/** @import { Content } from "../lib/html.js" */

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

/** Scroll positions are rounded. */
const SLACK = 2;

/**
 * @param {object} props
 * @param {string} props.label
 * @param {string} props.version It changes when there is new text.
 * @param {number} [props.jumps] It changes when the reader is to be taken to the end.
 * @param {Content} props.children
 */
export function Scroller({ label, version, jumps, children }) {
  const region = useRef(/** @type {HTMLElement | null} */ (null));
  const reader = useMemo(() => ({ follows: true, top: 0 }), []);
  const [isAway, setIsAway] = useState(false);

  /** @param {boolean} hasMoved Whether the reader has done anything that takes them from the end. */
  const measure = (hasMoved) => {
    if (!region.current?.clientHeight) return;
    const { scrollHeight, scrollTop, clientHeight } = region.current;
    const distance = scrollHeight - scrollTop - clientHeight;
    if (hasMoved || scrollTop < reader.top) reader.follows = distance < 1;
    else if (distance <= SLACK) reader.follows = true;
    reader.top = scrollTop;
    setIsAway(!reader.follows && distance > clientHeight / 4);
  };
  const toEnd = () => {
    if (!region.current) return;
    region.current.scrollTop = region.current.scrollHeight;
    reader.top = region.current.scrollTop;
    reader.follows = true;
  };
  const follow = () => {
    measure(false);
    if (reader.follows) toEnd();
  };

  useLayoutEffect(toEnd, [jumps]);
  useLayoutEffect(follow, [version]);
  useEffect(() => {
    const resizes = new ResizeObserver(follow);
    if (region.current) resizes.observe(region.current);
    return () => resizes.disconnect();
  }, []);

  // What the reader has just unfolded must not be scrolled away.
  const onToggle = () => requestAnimationFrame(() => measure(true));
  return html`
    <div class="scroller">
      <div ref=${region} class="scroll" role="region" aria-label=${label} tabindex="0"
        onScroll=${() => measure(false)} onToggleCapture=${onToggle}>
        <div class="column">${children}</div>
      </div>
      ${isAway && html`<button type="button" class="to-end" onClick=${toEnd}><${Icon} name="down" />Latest</button>`}
    </div>
  `;
}
