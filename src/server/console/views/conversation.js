// A thread's conversation, with what it waits for and the message box.

import { useState } from "../vendor/hooks.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { useSession } from "../lib/session.js";
import { choicesFor } from "../state/delivery.js";
import { openOwner } from "../state/status.js";
import { Composer } from "./composer.js";
import { Messages } from "./messages.js";
import { useMore } from "./parts.js";
import { Scroller } from "./scroller.js";
import { Unread } from "./unread.js";
import { WaitCard } from "./wait-card.js";

/** @param {{isGone: boolean, isHidden: boolean}} props While it is hidden, it keeps what is being edited. */
export function Conversation({ isGone, isHidden }) {
  const { id, thread, overview, openState, query, linkWith } = useOpenThread();
  const isWorkflow = useSession().team.agents.some((agent) => agent.name === thread.owner && agent.is_workflow);
  const [sentCount, setSentCount] = useState(0);
  const writer = openOwner(thread);
  const waits = isGone ? [] : [...thread.waits.values()].map(({ wait }) => wait);
  const [shown, more] = useMore(waits.length, 20);
  const layout = [...waits.slice(0, shown), ...overview.unread].map((entry) => entry.id).join();
  const { text, reasoning, retry } = writer?.draft ?? {};
  const version = [thread.position, layout, openState, text?.length, reasoning?.length, retry?.at].join();
  const onSent = () => {
    setSentCount(sentCount + 1);
    if (query.run) location.assign(linkWith({ run: "", only: "" }));
  };

  return html`
    <section class="conversation" hidden=${isHidden}>
      <${Scroller} label="Conversation" version=${version} jumps=${sentCount}>
        <${Messages} items=${thread.items} writer=${writer} />
        <div class="waits" tabindex="-1">
          ${waits.slice(0, shown).map((wait) => html`
            <${WaitCard} key=${wait.id} thread=${id} wait=${wait} layout=${layout} />
          `)}
          ${more}
        </div>
        ${overview.unread.map((message) => html`<${Unread} key=${message.id} message=${message} layout=${layout} />`)}
      <//>
      ${!isGone && html`
        <${Composer} thread=${id} choices=${choicesFor(thread, overview, isWorkflow)} isStale=${openState === "unknown"}
          placeholder="Message ${thread.owner}" onSent=${onSent} />
      `}
    </section>
  `;
}
