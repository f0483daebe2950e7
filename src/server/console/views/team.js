// The team: a picture of who asks whom and who hands off to whom, and each agent in words.

/** @import { Member, Members } from "../types.js" */

import { count } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useSession } from "../lib/session.js";
import { useTitle } from "../lib/title.js";
import { Badge, Problem, Unloaded } from "./parts.js";
import { TeamPicture } from "./team-picture.js";

const RELATIONS = { asks: "Asks", starts: "Starts in the background", step: "Runs in order", handoff: "Hands off to" };

export function TeamPage() {
  useTitle("subject", "Team");
  const { team } = useSession();
  /** @type {{value?: Members, error?: Error}} */
  const { value, error } = useResource(team.operator ? "team/members" : undefined, { everyMs: 5000 });
  const owners = team.agents.map(({ name, description }) => html`
    <article class="card member"><h3>${name}</h3><p>${description}</p></article>
  `);
  return html`
    <div class="page">
      <h1>Team</h1>
      <${Problem} text=${error?.message} />
      ${!team.operator && html`
        <p class="hint">Only an operator sees the subagents and the tools.</p><div class="members">${owners}</div>
      `}
      ${team.operator && !value && html`<${Unloaded} />`}
      ${value && html`
        <${TeamPicture} members=${value.members} />
        ${value.connections.length > 0 && html`<h2>MCP servers</h2>`}
        ${value.connections.map(({ server, activity, restarts }) => html`
          <p class="facts">
            <b>${server}</b>
            ${activity === "idle"
              ? html`<span class="tag" data-look="done">Connected</span>`
              : html`<${Badge} state="starting" />`}
            ${restarts > 0 && html`<span>${count(restarts, "restart")}</span>`}
          </p>
        `)}
        <h2>Agents</h2>
        <div class="members">
          ${value.members.map((member) => html`<${MemberCard} member=${member} members=${value.members} />`)}
        </div>
      `}
    </div>
  `;
}

/** @param {{member: Member, members: Member[]}} props */
function MemberCard({ member, members }) {
  const links = Map.groupBy(member.links, (link) => link.relation);
  return html`
    <article class="card member">
      <h3>
        ${member.name}
        ${!member.is_owner && html`<span class="tag">subagent only</span>`}
        ${member.is_workflow && html`<span class="tag">workflow</span>`}
        ${member.model && html`<span class="tag">${member.model}</span>`}
      </h3>
      <p>${member.description}</p>
      ${[...links].map(([relation, group]) => html`
        <p><span class="hint">${RELATIONS[relation]}</span> ${group.map((link) => members[link.to].name).join(", ")}</p>
      `)}
      <dl>
        ${member.tools.map((tool) => html`
          <dt>
            <code>${tool.name}</code>
            ${tool.needs_approval && html`
              <span class="tag" data-look="waiting">${tool.reserved ? "operator's approval" : "approval"}</span>
            `}
          </dt>
          <dd>${tool.description}</dd>
        `)}
      </dl>
    </article>
  `;
}
