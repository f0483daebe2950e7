// Copies the open thread up to a step, and opens the copy.

import { linkTo, linkToThread } from "../lib/address.js";
import { post, threadRoute } from "../lib/api.js";
import { loadDraft, randomId, saveDraft } from "../lib/drafts.js";
import { useAction } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { useSession } from "../lib/session.js";
import { Icon } from "./icon.js";
import { Button, Problem } from "./parts.js";

/**
 * @param {{at: number, label: string, draft?: string}} props `at` is the last position to keep, and `draft` what the
 *   copy's message box begins with.
 */
export function ForkButton({ at, label, draft = "" }) {
  const { id } = useOpenThread();
  const { team } = useSession();
  const action = useAction();
  if (!team.operator) return null;

  const fork = async () => {
    if (at === 0) {
      // Nothing comes before a thread's first message.
      const unsent = loadDraft("");
      saveDraft("", [unsent.text, draft].filter(Boolean).join("\n\n"), unsent.files);
      location.assign(linkTo(""));
      return;
    }
    const to = `fork-${randomId()}`;
    await post(threadRoute(id, "fork"), { to, at });
    saveDraft(to, draft, []);
    location.assign(linkToThread(to));
  };
  return html`
    <${Button} kind="quiet small" label=${label} isBlocked=${action.isBlocked} onPress=${() => action.run(fork)}>
      <${Icon} name="fork" />Fork
    <//>
    <${Problem} text=${action.problem} />
  `;
}
