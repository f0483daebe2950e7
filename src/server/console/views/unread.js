// A message that is stored, and that no agent has read yet.

/** @import { UnreadMessage } from "../types.js" */

import { post, remove, threadRoute } from "../lib/api.js";
import { useAction, useIsSettled } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { openOwner } from "../state/status.js";
import { nameOf } from "./attachments.js";
import { Icon } from "./icon.js";
import { LongText } from "./long-text.js";
import { Button, Problem } from "./parts.js";

/** @param {{message: UnreadMessage, layout: string}} props */
export function Unread({ message, layout }) {
  const { id, thread, overview } = useOpenThread();
  const action = useAction();
  const isSettled = useIsSettled(layout);
  const reader = message.to === null ? openOwner(thread) : thread.agents.get(message.to);

  const takeBack = () =>
    message.is_prompt
      ? post(threadRoute(id, "runs", message.id, "cancel"))
      : remove(threadRoute(id, "unread", message.id));
  // While agents are at work, one may be reading it.
  const canTakeBack = message.is_prompt || overview.status !== "running";
  const steering = reader ? `Not read by ${reader.name} yet` : "Not read. The next run will read it";
  return html`
    <article class="message unread">
      <div class="bubble">
        <${LongText} text=${message.text} />
        ${message.attachments.map((file) => html`<span class="file"><${Icon} name="file" />${nameOf(file)}</span>`)}
      </div>
      <footer>
        <span><${Icon} name="waiting" />${message.is_prompt ? "Queued" : steering}</span>
        ${message.from && html`<bdi>${message.from}</bdi>`}
        ${canTakeBack && html`
          <${Button} kind="quiet small" isBlocked=${action.isBlocked || !isSettled}
            onPress=${() => action.run(takeBack)}>
            Discard
          <//>
        `}
      </footer>
      <${Problem} text=${action.problem} />
    </article>
  `;
}
