// The page on which a thread begins.

import { useState } from "../vendor/hooks.js";
import { html } from "../lib/html.js";
import { valueOf } from "../lib/input.js";
import { useSession } from "../lib/session.js";
import { SEND } from "../state/delivery.js";
import { Composer } from "./composer.js";

export function NewThread() {
  const { team } = useSession();
  const [chosen, setChosen] = useState("");
  const agent = team.agents.find(({ name }) => name === chosen) ?? team.agents[0];
  return html`
    <div class="new-thread">
      <div class="greeting">
        <img src="console/icon.svg" alt="" />
        <h1>Start a thread with ${agent.name}</h1>
        <p>${agent.description}</p>
      </div>
      <${Composer} thread="" agent=${agent.name} choices=${{ usual: SEND }} placeholder="Message ${agent.name}">
        ${team.agents.length > 1 && html`
          <select aria-label="Agent" value=${agent.name}
            onChange=${(/** @type {Event} */ event) => setChosen(valueOf(event))}>
            ${team.agents.map(({ name }) => html`<option>${name}</option>`)}
          </select>
        `}
      <//>
    </div>
  `;
}
