// What people and agents said, in a thread's conversation or in an agent's private one.

/** @import { Agent, Call, Item, Message, Reply } from "../state/types.js" */

import { count, excerpt, formatUsage } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { useSession } from "../lib/session.js";
import { Attachments } from "./attachments.js";
import { Calls, ProgressBar } from "./calls.js";
import { ForkButton } from "./fork.js";
import { Icon } from "./icon.js";
import { LongText } from "./long-text.js";
import { Markdown } from "./markdown.js";
import { NoticeLine } from "./notices.js";
import { Fold, StateIcon, Time, useMore } from "./parts.js";

/** @param {{items: Item[], writer?: Agent}} props `writer` is the agent whose next reply comes after the items. */
export function Messages({ items, writer }) {
  const [shown, more] = useMore(items.length, 100, "Show earlier");
  const first = items.length - shown;
  const rows = items.slice(first).map((item, offset) => {
    const key = first + offset;
    if (item.kind === "message") return html`<${MessageView} key=${key} message=${item} />`;
    if (item.kind === "reply") return html`<${ReplyView} key=${key} agent=${item.agent} reply=${item} />`;
    return html`<${NoticeLine} key=${key} item=${item} />`;
  });
  // It has the key that its reply will have, so that what the reader has opened or selected stays so.
  if (writer?.phases.at(-1)?.kind === "thinking") rows.push(html`<${ReplyView} key=${items.length} agent=${writer} />`);
  return html`${more}${rows}`;
}

/** @param {{message: Message}} props */
function MessageView({ message }) {
  const { id } = useOpenThread();
  const { origin, from, text, agent } = message;
  if (origin === "task") {
    const summary = html`
      <span class="clip"><b>${agent.name}</b> read the result of a task: <bdi>${excerpt(text)}</bdi></span>
    `;
    return html`<${Fold} kind="aside" summary=${summary} body=${() => html`<${Markdown} text=${text} />`} />`;
  }
  const files = html`<${Attachments} thread=${id} files=${message.attachments} />`;
  if (origin === "earlier_reply") {
    return html`
      <article class="reply">
        <header>An earlier reply, sent by the client</header><${Markdown} text=${text} />${files}
      </article>
    `;
  }
  return html`
    <article class="message">
      <div class="bubble"><${LongText} text=${text} />${files}</div>
      <footer>
        ${origin === "prompt" && html`
          <${ForkButton} at=${agent.run.position - 1} message=${message} label="Fork and edit this message" />
        `}
        ${origin === "steering" && html`<span>Steering, read by ${agent.name}</span>`}
        ${origin === "earlier_user" && html`<span>Earlier, sent by the client</span>`}
        ${from && html`<bdi>${from}</bdi>`}
        <${Time} at=${message.at} />
      </footer>
    </article>
  `;
}

/** @param {{agent: Agent, reply?: Reply}} props Without a reply, it shows the one that is being written. */
function ReplyView({ agent, reply }) {
  const { linkWith, openState } = useOpenThread();
  const { team } = useSession();
  const { text, reasoning } = reply ?? agent.draft;
  const calls = reply?.calls.filter((call) => !isHandoff(call));
  if (reply && !text && !reasoning && !reply.retries && calls?.length === 0) return null;
  if (!reply && !text && openState !== "working") return null;

  const header = reply && html`
    <${Time} at=${reply.at} />
    ${reply.retries > 0 && html`
      <span class="tag" data-look="restarting">After ${count(reply.retries, "retry", "retries")}</span>
    `}
    <span class="tools">
      ${team.operator && reply.usage && html`
        <a href=${linkWith({ agent: agent.id, call: String(reply.position) })} title=${formatUsage(reply.usage)}>
          What was sent
        </a>
      `}
      ${!reply.isCutOff && html`<${ForkButton} at=${reply.position} label="Fork from this step" />`}
    </span>
  `;
  return html`
    <article class="reply" data-rejected=${reply?.isRejected} aria-busy=${!reply}>
      <header><b>${agent.name}</b>${header ?? html`<${StateIcon} state=${openState} />`}</header>
      ${reasoning && html`
        <${Fold} kind="aside reasoning" summary="Reasoning" body=${() => html`<${LongText} text=${reasoning} />`} />
      `}
      ${text && html`<${Markdown} text=${text} />`}
      ${reply?.isCutOff && html`<p class="hint">This reply was cut off, and is not stored.</p>`}
      ${reply ? html`<${Calls} calls=${calls} />` : html`<${Activity} agent=${agent} />`}
    </article>
  `;
}

/**
 * A handoff has a line of its own.
 * @param {Call} call
 */
function isHandoff({ tool, result }) {
  return Boolean(tool?.startsWith("transfer_to_")) && result?.isError === false;
}

/** @param {{agent: Agent}} props */
function Activity({ agent }) {
  const { retry, progress } = agent.draft;
  if (progress) return html`<${ProgressBar} progress=${progress} />`;
  if (!retry) return null;
  return html`
    <div class="notice" data-look="restarting">
      <${Icon} name="restarting" />
      <div>
        <p>The model's call failed. Trying again <${Time} at=${retry.at} /></p><${LongText} text=${retry.error} />
      </div>
    </div>
  `;
}
