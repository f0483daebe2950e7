// Kills an agent's actor as a crash would, for its supervisor to restart.

/** @import { Agent } from "../state/types.js" */

import { post, threadRoute } from "../lib/api.js";
import { useAction } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useOpenThread } from "../lib/open-thread.js";
import { useSession } from "../lib/session.js";
import { Button, Problem } from "./parts.js";

/** @param {{agent: Agent}} props */
export function KillButton({ agent }) {
  const { id, openState } = useOpenThread();
  const { team } = useSession();
  const action = useAction();
  // An agent that only waits has no actor.
  if (!team.operator || openState !== "working" || agent.status !== "working") return null;
  const kill = () => action.run(() => post(threadRoute(id, "kill"), { agent: agent.id }));
  return html`
    <${Problem} text=${action.problem} />
    <${Button} kind="danger small kill" label="Kill ${agent.name}" isBlocked=${action.isBlocked} onPress=${kill}>
      Kill
    <//>
  `;
}
