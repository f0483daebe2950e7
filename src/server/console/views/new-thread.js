// The page on which a thread begins.

/** @import { Address } from "../lib/address.js" */

import { linkTo } from "../lib/address.js";
import { html } from "../lib/html.js";
import { valueOf } from "../lib/input.js";
import { useSession } from "../lib/session.js";
import { useTitle } from "../lib/title.js";
import { SEND } from "../state/delivery.js";
import { Composer } from "./composer.js";

/** @param {{query: Address["query"]}} props */
export function NewThread({ query }) {
  const { team } = useSession();
  useTitle("subject", "");
  const choose = (/** @type {Event} */ event) => location.replace(linkTo("", { agent: valueOf(event) }));
  const agent = team.agents.find(({ name }) => name === query.agent) ?? team.agents[0];
  return html`
    <div class="new-thread">
      <div class="greeting">
        <img src="console/icon.svg" alt="" />
        <h1>Start a thread with ${agent.name}</h1>
        <p>${agent.description}</p>
      </div>
      <${Composer} thread="" agent=${agent.name} choices=${{ usual: SEND }} placeholder="Message ${agent.name}">
        ${team.agents.length > 1 && html`
          <select aria-label="Agent" value=${agent.name} onChange=${choose}>
            ${team.agents.map(({ name }) => html`<option>${name}</option>`)}
          </select>
        `}
      <//>
    </div>
  `;
}
