// The way to every page, and the newest threads.

/** @import { Address } from "../lib/address.js" */
/** @import { ThreadSummary } from "../types.js" */

import { linkTo, linkToThread } from "../lib/address.js";
import { token } from "../lib/api.js";
import { formatNumber } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { signOut, useSession } from "../lib/session.js";
import { Icon } from "./icon.js";
import { Button, StateIcon, Time } from "./parts.js";

const PAGES = [
  { page: "new", path: "", label: "New thread" },
  { page: "threads", path: "threads", label: "Threads" },
  { page: "inbox", path: "inbox", label: "Inbox" },
  { page: "team", path: "team", label: "Team" },
];

/** @param {{address: Address, inboxCount: number}} props */
export function Sidebar({ address, inboxCount }) {
  const { team, isLost } = useSession();
  /** @type {{value?: ThreadSummary[]}} */
  const { value: threads = [] } = useResource("threads?limit=25", { everyMs: 2000 });
  return html`
    <nav class="sidebar" aria-label="Console">
      <p class="brand"><img src="console/icon.svg" alt="" />greenroom</p>
      <div class="pages">
        ${PAGES.map(({ page, path, label }) => html`
          <a href=${linkTo(path)} aria-current=${address.page === page ? "page" : undefined}>
            <${Icon} name=${page} /><span>${label}</span>
            ${page === "inbox" && inboxCount > 0 && html`<span class="count">${formatNumber(inboxCount)}</span>`}
          </a>
        `)}
      </div>
      <section class="recent" aria-label="Newest threads">
        ${threads.length > 0 && html`<h2>Newest</h2>`}
        ${threads.map((thread) => html`
          <a key=${thread.id} href=${linkToThread(thread.id)}
            aria-current=${thread.id === address.thread ? "page" : undefined}>
            <${StateIcon} state=${isLost && thread.status === "running" ? "unknown" : thread.status} />
            <bdi class="clip">${thread.title ?? thread.id}</bdi>
            <${Time} at=${thread.updated} />
          </a>
        `)}
      </section>
      <div class="account">
        <p class="clip"><${Icon} name="agent" /><bdi>${team.caller}</bdi></p>
        ${token.get() && html`
          <${Button} kind="quiet" onPress=${signOut}><${Icon} name="signOut" /><span>Sign out</span><//>
        `}
      </div>
    </nav>
  `;
}
