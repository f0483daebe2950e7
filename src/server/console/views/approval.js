// The body of an approval's card: the call, and the ways to decide it.

/** @import { WaitOf } from "../types.js" */
/** @import { Resolver } from "./wait-card.js" */

import { useState } from "../vendor/hooks.js";
import { html } from "../lib/html.js";
import { isComposing, valueOf } from "../lib/input.js";
import { entriesOf, parseTyped } from "../lib/json.js";
import { useSession } from "../lib/session.js";
import { Fields } from "./fields.js";
import { Icon } from "./icon.js";
import { Button } from "./parts.js";

/** @param {{wait: WaitOf<"approval">, resolver: Resolver}} props */
export function Approval({ wait, resolver }) {
  const { team } = useSession();
  const [mode, setMode] = useState(/** @type {"read" | "edit" | "reject"} */ ("read"));
  const back = () => setMode("read");
  if (mode === "edit") return html`<${Editor} wait=${wait} resolver=${resolver} onCancel=${back} />`;

  const call = html`<div class="arguments"><${Fields} value=${wait.arguments} /></div>`;
  if (wait.reserved && !team.operator) {
    return html`${call}<p class="hint"><${Icon} name="lock" />An operator has to decide this.</p>`;
  }
  if (mode === "reject") return html`${call}<${Rejection} wait=${wait} resolver=${resolver} onCancel=${back} />`;
  const approve = () => resolver.resolve(`Approved ${wait.tool}`, () => ({ approved: true }));
  return html`
    ${call}
    <div class="actions">
      <${Button} kind="primary" isBlocked=${resolver.isBlocked} onPress=${approve}>Approve<//>
      <${Button} isBlocked=${resolver.isBlocked} onPress=${() => setMode("edit")}>Edit<//>
      <${Button} kind="danger" isBlocked=${resolver.isBlocked} onPress=${() => setMode("reject")}>Reject<//>
      ${wait.reserved && html`<span class="hint"><${Icon} name="lock" />Operators only</span>`}
    </div>
  `;
}

/** @param {HTMLElement | null} element */
function focus(element) {
  element?.focus();
}

/** @param {HTMLElement | null} form */
function focusFirstField(form) {
  form?.querySelector("textarea")?.focus({ preventScroll: true });
  // The card has grown, and its buttons should stay in view.
  requestAnimationFrame(() => form?.parentElement?.scrollIntoView({ block: "nearest" }));
}

/** @param {{wait: WaitOf<"approval">, resolver: Resolver, onCancel: () => void}} props */
function Rejection({ wait, resolver, onCancel }) {
  const [reason, setReason] = useState("");
  const reject = () => resolver.resolve(`Rejected ${wait.tool}`, () => ({ approved: false, reason }));
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === "Enter" && !event.repeat && !isComposing(event)) reject();
  };
  return html`
    <div class="actions">
      <input ref=${focus} aria-label="Reason" placeholder="A reason for ${wait.agent}, if you like" value=${reason}
        onInput=${(/** @type {InputEvent} */ event) => setReason(valueOf(event))} onKeyDown=${onKeyDown} />
      <${Button} kind="danger" isBlocked=${resolver.isBlocked} onPress=${reject}>Reject call<//>
      <${Button} kind="quiet" onPress=${onCancel}>Back<//>
    </div>
  `;
}

/**
 * A text is edited as it reads, and any other value as JSON.
 * @param {{wait: WaitOf<"approval">, resolver: Resolver, onCancel: () => void}} props
 */
function Editor({ wait, resolver, onCancel }) {
  const fields = Array.isArray(wait.arguments) ? [] : entriesOf(wait.arguments);
  const [isJson, setIsJson] = useState(fields.length === 0);
  const [edits, setEdits] = useState(/** @type {Map<string, string>} */ (new Map()));
  const [json, setJson] = useState(JSON.stringify(wait.arguments, null, 2));

  const editedFields = () =>
    Object.fromEntries(fields.map(([name, value]) => {
      const text = edits.get(name);
      if (text === undefined) return [name, value];
      return [name, typeof value === "string" ? text : parseTyped(name, text)];
    }));
  const approve = () =>
    resolver.resolve(`Approved ${wait.tool} with changes`, () => ({
      approved: true,
      arguments: isJson ? parseTyped("The text", json) : editedFields(),
    }));
  const editAsJson = () =>
    resolver.attempt(() => {
      setJson(JSON.stringify(editedFields(), null, 2));
      setIsJson(true);
    });

  const fieldEditors = fields.map(([name, value]) => html`
    <label>
      <span>${name}</span>
      <textarea rows="1" class=${typeof value === "string" ? undefined : "literal"}
        value=${edits.get(name) ?? (typeof value === "string" ? value : JSON.stringify(value, null, 2))}
        onInput=${(/** @type {InputEvent} */ event) => setEdits(new Map(edits).set(name, valueOf(event)))} />
    </label>
  `);
  const jsonEditor = html`
    <textarea class="literal" rows="4" aria-label="Arguments as JSON" spellcheck=${false} value=${json}
      onInput=${(/** @type {InputEvent} */ event) => setJson(valueOf(event))} />
  `;
  return html`
    <div class="editor" key=${isJson} ref=${focusFirstField}>${isJson ? jsonEditor : fieldEditors}</div>
    <div class="actions">
      <${Button} kind="primary" isBlocked=${resolver.isBlocked} onPress=${approve}>Approve with changes<//>
      ${!isJson && html`<${Button} onPress=${editAsJson}>Edit as JSON<//>`}
      <${Button} kind="quiet" onPress=${onCancel}>Back<//>
    </div>
  `;
}
