// All threads, newest first. The search, the filters and the page are in the address.

/** @import { Address } from "../lib/address.js" */
/** @import { ThreadSummary } from "../types.js" */

import { useEffect, useState } from "../vendor/hooks.js";
import { linkTo, linkToThread, withQuery } from "../lib/address.js";
import { count } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { valueOf } from "../lib/input.js";
import { useSession } from "../lib/session.js";
import { useTitle } from "../lib/title.js";
import { needsPerson } from "../state/status.js";
import { Badge, Empty, Problem, Time, Unloaded, labelOf } from "./parts.js";

const PAGE = 50;
const STATUSES = ["running", "waiting", "failed", "interrupted", "parked", "idle"];
const TYPING_PAUSE_MS = 200;

/** @param {{query: Address["query"]}} props */
export function ThreadList({ query }) {
  useTitle("subject", "Threads");
  const { text, status, owner, user, after } = query;
  const filters = {
    text,
    status,
    owner,
    user,
    after,
    since: startOfDay(query.from, 0),
    before: startOfDay(query.to, 1),
  };
  /** @type {{value?: ThreadSummary[], error?: Error}} */
  const page = useResource(withQuery("threads", { ...filters, limit: String(PAGE + 1) }), { everyMs: 2000 });
  const isOnlyText = Object.entries(filters).every(([key, value]) => key === "text" || !value);
  const id = isOnlyText ? text?.trim() : undefined;
  /** @type {{value?: ThreadSummary[]}} */
  const { value: byId = [] } = useResource(id ? withQuery("threads", { id }) : undefined, { everyMs: 2000 });

  const found = page.value?.slice(0, PAGE) ?? [];
  const threads = [...byId, ...found.filter((thread) => thread.id !== byId[0]?.id)];
  const isFiltered = Object.values(filters).some(Boolean);
  const none = isFiltered
    ? html`<${Empty} icon="search" title="No thread matches"><a href=${linkTo("threads")}>Clear the filters</a><//>`
    : html`<${Empty} icon="threads" title="No threads yet"><a href=${linkTo("")}>Start the first</a><//>`;
  return html`
    <div class="page">
      <h1>Threads</h1>
      <${Filters} query=${query} />
      <${Problem} text=${page.error?.message} />
      ${threads.length > 0 ? html`<${Table} threads=${threads} />` : page.value && none}
      ${!page.value && html`<${Unloaded} />`}
      <nav class="actions" aria-label="Pages">
        ${after && html`<a class="button" href=${linkTo("threads", { ...query, after: "" })}>Newest</a>`}
        ${page.value?.[PAGE] && html`
          <a class="button" href=${linkTo("threads", { ...query, after: found.at(-1)?.id })}>Older</a>
        `}
      </nav>
    </div>
  `;
}

/**
 * In the reader's time zone.
 * @param {string | undefined} date
 * @param {number} daysLater
 */
function startOfDay(date, daysLater) {
  const day = new Date(`${date}T00:00`);
  day.setDate(day.getDate() + daysLater);
  return Number.isNaN(day.getTime()) ? undefined : day.toISOString();
}

/** @param {{query: Address["query"]}} props */
function Filters({ query }) {
  const { team } = useSession();
  // On a phone the other filters are folded away, unless one is set.
  const [isExpanded, setIsExpanded] = useState(Object.keys(query).some((key) => key !== "text" && key !== "after"));
  // Typing would otherwise leave a step of history for each word.
  const set = (/** @type {string} */ key, /** @type {string} */ value) =>
    location.replace(linkTo("threads", { ...query, [key]: value, after: "" }));
  const bind = (/** @type {string} */ key) => ({
    value: query[key] ?? "",
    onChange: (/** @type {Event} */ event) => set(key, valueOf(event)),
  });
  return html`
    <search class="search" data-expanded=${isExpanded}>
      <${TextFilter} label="Search" placeholder="Words of the title, or an id" value=${query.text ?? ""}
        onChange=${(/** @type {string} */ value) => set("text", value)} />
      <button type="button" aria-expanded=${isExpanded} onClick=${() => setIsExpanded(!isExpanded)}>Filters</button>
      <label>
        <span>Status</span>
        <select ...${bind("status")}>
          <option value="">Any</option>
          ${STATUSES.map((status) => html`<option value=${status}>${labelOf(status)}</option>`)}
        </select>
      </label>
      <label>
        <span>Owner</span>
        <select ...${bind("owner")}>
          <option value="">Any</option>
          ${team.agents.map(({ name }) => html`<option>${name}</option>`)}
        </select>
      </label>
      ${team.operator && html`
        <${TextFilter} label="User" placeholder="Any" value=${query.user ?? ""}
          onChange=${(/** @type {string} */ value) => set("user", value)} />
      `}
      <${TextFilter} label="From" type="date" value=${query.from ?? ""}
        onChange=${(/** @type {string} */ value) => set("from", value)} />
      <${TextFilter} label="To" type="date" value=${query.to ?? ""}
        onChange=${(/** @type {string} */ value) => set("to", value)} />
    </search>
  `;
}

/**
 * It passes what is typed on after a pause.
 * @param {{label: string, type?: string, placeholder?: string, value: string, onChange: (value: string) => void}} props
 */
function TextFilter({ label, type = "search", placeholder, value, onChange }) {
  const [typed, setTyped] = useState(/** @type {string | undefined} */ (undefined));
  useEffect(() => {
    if (typed === value) setTyped(undefined);
    if (typed === undefined || typed === value) return undefined;
    const timer = setTimeout(() => onChange(typed), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed, value, onChange]);
  return html`
    <label>
      <span>${label}</span>
      <input type=${type} placeholder=${placeholder} value=${typed ?? value}
        onInput=${(/** @type {InputEvent} */ event) => setTyped(valueOf(event))} />
    </label>
  `;
}

/** @param {{threads: ThreadSummary[]}} props */
function Table({ threads }) {
  const { isLost } = useSession();
  const row = (/** @type {ThreadSummary} */ thread) => {
    const requests = thread.waits.filter(needsPerson).length;
    return html`
      <tr key=${thread.id}>
        <td class="subject">
          <a class="clip" href=${linkToThread(thread.id)}><bdi>${thread.title ?? thread.id}</bdi></a>
          <code class="clip id">${thread.id}</code>
        </td>
        <td>
          <${Badge} state=${isLost && thread.status === "running" ? "unknown" : thread.status} />
          ${requests > 0 && html`
            <span class="count" title="${count(requests, "request")} for a person">${requests}</span>
          `}
        </td>
        <td class="clip">${thread.owner}</td>
        <td class="clip"><bdi>${thread.user}</bdi></td>
        <td class="created"><${Time} at=${thread.created} /></td>
        <td><${Time} at=${thread.updated} /></td>
      </tr>
    `;
  };
  return html`
    <table class="list threads" aria-label="Threads">
      <thead><tr><th>Thread</th><th>Status</th><th>Owner</th><th>User</th><th>Created</th><th>Updated</th></tr></thead>
      <tbody>${threads.map(row)}</tbody>
    </table>
  `;
}
