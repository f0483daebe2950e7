// Copies the open thread up to a step, and opens the copy.

/** @import { Message } from "../state/types.js" */
/** @import { AttachmentInfo } from "../types.js" */

import { linkTo, linkToThread } from "../lib/address.js";
import { get, post, threadRoute } from "../lib/api.js";
import { loadDraft, randomId, saveDraft } from "../lib/drafts.js";
import { useAction } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { useSession } from "../lib/session.js";
import { nameOf } from "./attachments.js";
import { Icon } from "./icon.js";
import { Button, Problem } from "./parts.js";

/**
 * @param {{at: number, label: string, message?: Message}} props `at` is the last position to keep. The copy's message
 *   box begins with `message`.
 */
export function ForkButton({ at, label, message }) {
  const { id } = useOpenThread();
  const { team } = useSession();
  const action = useAction();
  if (!team.operator) return null;

  const fork = async () => {
    const text = message?.text ?? "";
    const files = await Promise.all((message?.attachments ?? []).map((file) => download(id, file)));
    if (at === 0) {
      // Nothing comes before a thread's first message.
      const unsent = loadDraft("");
      saveDraft("", [unsent.text, text].filter(Boolean).join("\n\n"), [...unsent.files, ...files]);
      location.assign(linkTo("", { agent: message?.agent.name }));
      return;
    }
    const to = `fork-${randomId()}`;
    await post(threadRoute(id, "fork"), { to, at });
    saveDraft(to, text, files);
    location.assign(linkToThread(to, { from: id }));
  };
  return html`
    <${Button} kind="quiet small" label=${label} isBlocked=${action.isBlocked} onPress=${() => action.run(fork)}>
      <${Icon} name="fork" />Fork
    <//>
    <${Problem} text=${action.problem} />
  `;
}

/**
 * @param {string} thread
 * @param {AttachmentInfo} file
 */
async function download(thread, file) {
  const { base64 } = await get(threadRoute(thread, "attachments", file.id));
  return { name: nameOf(file), base64 };
}
