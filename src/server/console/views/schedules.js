// The team's schedules, for operators.

/** @import { Schedule } from "../types.js" */

import { linkToThread } from "../lib/address.js";
import { post } from "../lib/api.js";
import { useAction, useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Icon } from "./icon.js";
import { Badge, Button, Problem, Time } from "./parts.js";

export function Schedules() {
  /** @type {{value?: Schedule[], error?: Error}} */
  const { value: schedules, error } = useResource("schedules", { everyMs: 3000 });
  return html`
    <section aria-label="Schedules">
      <h2>Schedules <span class="number">${schedules?.length}</span></h2>
      <${Problem} text=${error?.message} />
      <div class="waits">
        ${schedules?.map((schedule) => html`<${ScheduleCard} key=${schedule.name} schedule=${schedule} />`)}
      </div>
      ${schedules?.length === 0 && html`<p class="hint">The team has none.</p>`}
    </section>
  `;
}

/** @param {{schedule: Schedule}} props */
function ScheduleCard({ schedule: { name, cron, zone, paused, next, last } }) {
  const action = useAction();
  const command = (/** @type {string} */ verb) =>
    action.run(() => post(`schedules/${encodeURIComponent(name)}/${verb}`));
  return html`
    <article class="wait">
      <header>
        <${Icon} name=${paused ? "interrupted" : "restarting"} />
        <h3><b>${name}</b></h3>
        <p class="deadline">${next ? html`Next <${Time} at=${next} />` : paused && "Paused"}</p>
      </header>
      <p class="facts"><code>${cron}</code><span>${zone}</span></p>
      ${last && html`
        <p class="facts">
          <a href=${linkToThread(last.thread)}>Last run</a><${Time} at=${last.at} /><${Badge} state=${last.status} />
        </p>
      `}
      <div class="actions">
        <${Button} isBlocked=${action.isBlocked} onPress=${() => command("fire")}>Run now<//>
        <${Button} isBlocked=${action.isBlocked} onPress=${() => command(paused ? "resume" : "pause")}>
          ${paused ? "Unpause" : "Pause"}
        <//>
      </div>
      <${Problem} text=${action.problem || last?.error} />
    </article>
  `;
}
