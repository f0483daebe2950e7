// The body of a card for a question, a signal or a deferred call: what it asks for, and a way to give that.

/** @import { WaitOf } from "../types.js" */
/** @import { Resolver } from "./wait-card.js" */

import { useState } from "../vendor/hooks.js";
import { html } from "../lib/html.js";
import { isComposing, valueOf } from "../lib/input.js";
import { parseTyped } from "../lib/json.js";
import { Fields } from "./fields.js";
import { Markdown } from "./markdown.js";
import { Button, Fold } from "./parts.js";

/** @param {{wait: WaitOf<"question">, resolver: Resolver}} props */
export function Question({ wait, resolver }) {
  const answer = (/** @type {() => unknown} */ value) =>
    resolver.resolve("Answered a question", () => ({ value: value() }));
  const decline = () => resolver.resolve("Declined a question", () => ({ reject: "" }));
  const choices = wait.choices.map((choice) => html`
    <${Button} isBlocked=${resolver.isBlocked} onPress=${() => answer(() => choice)}>${choice}<//>
  `);
  const entry = html`
    <${Entry} name="Your answer" button="Send answer" isJson=${Boolean(wait.schema)} resolver=${resolver}
      onSend=${answer} />
  `;
  return html`
    <${Markdown} text=${wait.question} />
    ${choices.length === 0 && html`<${Schema} schema=${wait.schema} />`}
    <div class="actions">
      ${choices.length > 0 ? choices : entry}
      <${Button} kind="quiet" isBlocked=${resolver.isBlocked} onPress=${decline}>Decline<//>
    </div>
  `;
}

/**
 * These are for programs to end, so the way to do it by hand is folded away.
 * @param {{wait: WaitOf<"signal" | "tool">, resolver: Resolver}} props
 */
export function Delivery({ wait, resolver }) {
  const noun = wait.kind === "signal" ? "signal" : "result";
  const send = (/** @type {() => unknown} */ value) => resolver.resolve(`Sent a ${noun}`, () => ({ value: value() }));
  const body = () => html`
    ${wait.kind === "signal"
      ? html`<${Schema} schema=${wait.schema} />`
      : html`<div class="arguments"><${Fields} value=${wait.arguments} /></div>`}
    <div class="actions">
      <${Entry} name="Its value" button="Send ${noun}" isJson resolver=${resolver} onSend=${send} />
    </div>
  `;
  return html`<${Fold} kind="aside" summary="Send the ${noun} by hand" body=${body} />`;
}

/** @param {{schema: unknown}} props */
function Schema({ schema }) {
  if (!schema) return null;
  const body = () => html`<div class="literal plain">${JSON.stringify(schema, null, 2)}</div>`;
  return html`<${Fold} kind="aside" summary="The schema that it must match" body=${body} />`;
}

/**
 * @param {object} props
 * @param {string} props.name
 * @param {string} props.button
 * @param {boolean} props.isJson
 * @param {Resolver} props.resolver
 * @param {(value: () => unknown) => void} props.onSend
 */
function Entry({ name, button, isJson, resolver, onSend }) {
  const [text, setText] = useState("");
  const send = () => text.trim() && onSend(() => (isJson ? parseTyped(name, text) : text));
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    event.preventDefault();
    send();
  };
  return html`
    <textarea rows="1" class=${isJson ? "literal" : undefined} aria-label=${name}
      placeholder=${isJson ? `${name}, as JSON` : name}
      value=${text} onInput=${(/** @type {InputEvent} */ event) => setText(valueOf(event))} onKeyDown=${onKeyDown} />
    <${Button} kind="primary" isBlocked=${resolver.isBlocked || !text.trim()} onPress=${send}>${button}<//>
  `;
}
