// The frame around every page.

/** @import { Address } from "../lib/address.js" */
/** @import { ListedWait } from "../types.js" */

import { useErrorBoundary, useState } from "../vendor/hooks.js";
import { linkTo, parseAddress } from "../lib/address.js";
import { useListener, useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { SessionContext, useConnection } from "../lib/session.js";
import { useTitle } from "../lib/title.js";
import { needsPerson } from "../state/status.js";
import { Icon } from "./icon.js";
import { Inbox } from "./inbox.js";
import { NewThread } from "./new-thread.js";
import { Empty } from "./parts.js";
import { Sidebar } from "./sidebar.js";
import { SignIn } from "./sign-in.js";
import { TeamPage } from "./team.js";
import { ThreadPage } from "./thread.js";
import { ThreadList } from "./threads.js";

export function App() {
  const connection = useConnection();
  const { team, isLost, refusal } = connection;
  if (refusal) return html`<${SignIn} refusal=${refusal} hadToken=${connection.hadToken} />`;
  const banner = html`
    <div class="banner" role="alert">
      ${isLost && html`<p><${Icon} name="offline" />The connection to the server is lost. Trying again…</p>`}
    </div>
  `;
  if (!team) return banner;
  return html`${banner}<${SessionContext} value=${connection}><${Frame} /><//>`;
}

function Frame() {
  const [, setHash] = useState(location.hash);
  useListener(window, "hashchange", () => setHash(location.hash));
  const address = parseAddress(location.hash);

  /** @type {{value?: ListedWait[], error?: Error}} */
  const waits = useResource("waits", { everyMs: 2000 });
  const forPeople = waits.value?.filter(needsPerson).length ?? 0;
  useTitle("count", forPeople > 0 ? String(forPeople) : "");

  return html`
    <div class="frame">
      <button class="skip" onClick=${() => document.querySelector("main")?.focus()}>Skip to the page</button>
      <${Sidebar} address=${address} inboxCount=${forPeople} />
      <main tabindex="-1">
        <${Page} key=${`${address.page}/${address.thread}`} address=${address} waits=${waits} />
      </main>
    </div>
  `;
}

/** @param {{address: Address, waits: {value?: ListedWait[], error?: Error}}} props */
function Page({ address, waits }) {
  const [error] = useErrorBoundary(reportError);
  if (error) return html`<${Empty} icon="failed" title="This page could not be drawn">${String(error)}<//>`;
  switch (address.page) {
    case "new":
      return html`<${NewThread} query=${address.query} />`;
    case "thread":
      return html`<${ThreadPage} id=${address.thread} query=${address.query} />`;
    case "threads":
      return html`<${ThreadList} query=${address.query} />`;
    case "inbox":
      return html`<${Inbox} waits=${waits} />`;
    case "team":
      return html`<${TeamPage} />`;
    default:
      return html`<${NoSuchPage} />`;
  }
}

function NoSuchPage() {
  useTitle("subject", "");
  return html`
    <${Empty} icon="search" title="There is no such page"><a href=${linkTo("threads")}>See all threads</a><//>
  `;
}
