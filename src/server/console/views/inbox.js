// All that waits, in any thread: first what a person must decide, then timers, signals and schedules.

/** @import { ListedWait } from "../types.js" */

import { useState } from "../vendor/hooks.js";
import { linkToThread } from "../lib/address.js";
import { formatNumber } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useSession } from "../lib/session.js";
import { useTitle } from "../lib/title.js";
import { needsPerson } from "../state/status.js";
import { Icon } from "./icon.js";
import { Empty, Problem, Time, Unloaded, useMore } from "./parts.js";
import { Schedules } from "./schedules.js";
import { WaitCard } from "./wait-card.js";

/** @typedef {{summary: string, wait: ListedWait}} Resolved */

/** @param {{waits: {value?: ListedWait[], error?: Error}}} props */
export function Inbox({ waits: { value, error } }) {
  useTitle("subject", "Inbox");
  const { team, isLost } = useSession();
  const [last, setLast] = useState(/** @type {Resolved | undefined} */ (undefined));
  const forPeople = value?.filter(needsPerson) ?? [];
  const others = value?.filter((wait) => !needsPerson(wait)) ?? [];
  return html`
    <div class="page inbox">
      <h1>Inbox</h1>
      <${Problem} text=${error?.message} />
      <div class="inbox-columns">
        <section aria-label="Waiting for a person">
          <h2>Waiting for a person <span class="number">${value && formatNumber(forPeople.length)}</span></h2>
          <${WaitList} waits=${forPeople} onResolved=${setLast} />
          ${isLost && forPeople.length === 0 && html`<${Unloaded} />`}
          ${value && !isLost && forPeople.length === 0 && html`
            <${Empty} icon="done" title="Nothing to decide">Approvals and questions from all threads come here.<//>
          `}
        </section>
        <div>
          <section aria-label="Timers and signals">
            <h2>Timers and signals <span class="number">${value && formatNumber(others.length)}</span></h2>
            <${WaitList} waits=${others} onResolved=${setLast} />
            ${value && others.length === 0 && html`<p class="hint">No run sleeps, or waits for a program.</p>`}
          </section>
          ${team.operator && html`<${Schedules} />`}
        </div>
      </div>
      <div class="toast" role="status">
        ${last && html`
          <p>
            <${Icon} name="done" /><span class="clip">${last.summary}</span>
            <a href=${linkToThread(last.wait.thread)}>Open the thread</a>
            <button type="button" class="quiet small" aria-label="Dismiss" onClick=${() => setLast(undefined)}>
              <${Icon} name="close" />
            </button>
          </p>
        `}
      </div>
    </div>
  `;
}

/** @param {{waits: ListedWait[], onResolved: (resolved: Resolved) => void}} props */
function WaitList({ waits, onResolved }) {
  const [shown, more] = useMore(waits.length, 25);
  const keys = waits.slice(0, shown).map((wait) => `${wait.thread}/${wait.id}`);
  const card = (/** @type {ListedWait} */ wait, /** @type {number} */ index) => {
    const origin = html`
      <p class="origin">
        <a class="clip" href=${linkToThread(wait.thread)}><bdi>${wait.title ?? wait.thread}</bdi></a>
        ${wait.user && html`<bdi class="clip">${wait.user}</bdi>`}
        <${Time} at=${wait.since} />
      </p>
    `;
    // New waits come last, so a card moves only if one above it goes.
    return html`
      <${WaitCard} key=${keys[index]} thread=${wait.thread} wait=${wait} layout=${keys.slice(0, index).join()}
        origin=${origin}
        onResolved=${(/** @type {string} */ summary) => onResolved({ summary, wait })} />
    `;
  };
  return html`<div class="waits" tabindex="-1">${waits.slice(0, shown).map(card)}${more}</div>`;
}
