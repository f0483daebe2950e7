// Exactly what a model was sent in one call. Nothing here is drawn as Markdown.

/** @import { Block, Message, SentRequest } from "../types.js" */

import { threadRoute } from "../lib/api.js";
import { count, formatNumber } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { File } from "./attachments.js";
import { ForkButton } from "./fork.js";
import { LongText } from "./long-text.js";
import { Fold, Problem, useMore } from "./parts.js";

/** @param {{position: string}} props */
export function SentRequestView({ position }) {
  const { id } = useOpenThread();
  /** @type {{value?: SentRequest, error?: Error}} */
  const { value: sent, error } = useResource(threadRoute(id, "model-calls", position));
  const [shown, more] = useMore(sent?.messages.length ?? 0, 100);
  if (!sent) return html`<${Problem} text=${error?.message} />`;

  const { usage, instructions, tools, messages, reply } = sent;
  return html`
    <div class="sent" role="region" aria-label="What was sent" tabindex="0">
      <p class="facts">
        ${usage && html`
          <span>${formatNumber(usage.input_tokens)} tokens in, ${formatNumber(usage.output_tokens)} out</span>
        `}
        <${ForkButton} at=${sent.position} label="Fork from this step" />
      </p>
      <h3>Instructions</h3>
      ${instructions
        ? html`<div class="block"><${LongText} text=${instructions} isExact /></div>`
        : html`<p class="hint">None</p>`}
      <h3>${count(tools.length, "tool")}</h3>
      ${tools.map((tool) => html`
        <${Fold} kind="aside" summary=${html`<code>${tool.name}</code><span class="clip">${tool.description}</span>`}
          body=${() => html`
            <div class="literal"><${LongText} text=${JSON.stringify(tool, null, 2)} isExact /></div>
          `} />
      `)}
      <h3>${count(messages.length, "message")}</h3>
      ${messages.slice(0, shown).map((message) => html`<${RawMessage} message=${message} />`)}
      ${more}
      <h3>Reply</h3>
      ${reply
        ? html`<${RawMessage} message=${reply} />`
        : html`<p class="hint">The call failed, or its reply was not used.</p>`}
    </div>
  `;
}

/** @param {{message: Message}} props */
function RawMessage({ message: { role, author, content } }) {
  return html`
    <div class="block" data-role=${role}>
      <h4>${role}${author && html` · <bdi>${author}</bdi>`}</h4>
      ${content.map((block) => html`<${RawBlock} block=${block} />`)}
    </div>
  `;
}

/** @param {{block: Block}} props */
function RawBlock({ block }) {
  const { text, call, result, attachment } = block;
  if (text !== undefined) return html`<${LongText} text=${text} isExact />`;
  if (attachment) return html`<${File} file=${attachment} />`;
  if (call) return html`<div class="literal part"><${LongText} text="${call.tool}(${call.arguments})" isExact /></div>`;
  if (!result) return html`<div class="literal part"><${LongText} text=${JSON.stringify(block)} isExact /></div>`;
  return html`
    <div class="part" data-error=${result.is_error}>
      <${LongText} text=${result.text} isExact />
      ${result.attachments?.map((file) => html`<${File} file=${file} />`)}
    </div>
  `;
}
