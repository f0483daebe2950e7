// Shows messages and approvals.

import { make, reconcile } from "./dom.js";

/**
 * Escapes the marks that could make a person approve other text than they read.
 * @param {unknown} value
 */
const json = (value) =>
  JSON.stringify(value, null, 2).replace(/\p{Cf}/gu, (mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`);

/**
 * @param {string} label
 * @param {string} text
 */
const fold = (label, text, failed = false) =>
  make(
    "details",
    { className: failed ? "failed" : "" },
    make("summary", {}, make("code", {}, label), " ", text.slice(0, 200)),
    make("pre", {}, text),
  );

/**
 * @param {HTMLElement} list
 * @param {any[]} messages
 */
export function showMessages(list, messages) {
  const calls = messages.flatMap((message) => message.content).filter((block) => block.call);
  const tools = new Map(calls.map(({ call }) => [call.id, call.tool]));
  /** @param {any} block */
  const show = ({ text, call, result, attachment }) => {
    if (text) return [make("p", {}, text)];
    if (call) return [fold(`→ ${call.tool}`, call.arguments)];
    if (result) return [fold(`← ${tools.get(result.call)}`, result.text, result.is_error)];
    return attachment ? [make("small", {}, `Attached: ${attachment.name ?? attachment.media_type}`)] : [];
  };
  const rows = messages.map((message, at) => ({ key: String(at), ...message }));
  reconcile(list, rows, ({ role, author, content }) => {
    const name = role !== "tool" && author ? [make("b", {}, author)] : [];
    return make("li", { className: `message ${role}` }, ...name, ...content.flatMap(show));
  });
}

/**
 * @param {HTMLElement} list
 * @param {any[]} approvals
 * @param {boolean} isOperator
 * @param {(id: string, decision: object) => void} decide
 */
export function showApprovals(list, approvals, isOperator, decide) {
  const rows = approvals.map((approval) => ({ key: approval.id, ...approval }));
  reconcile(list, rows, ({ id, path, tool, arguments: input, reserved }) => {
    const reason = make("input", { placeholder: "Reason, if you reject", ariaLabel: "Reason" });
    const choices = make(
      "div",
      {},
      make("button", { className: "primary", onclick: () => decide(id, { approved: true }) }, "Approve"),
      make("button", { onclick: () => decide(id, { approved: false, reason: reason.value }) }, "Reject"),
      reason,
    );
    return make(
      "li",
      { className: "approval" },
      make("p", {}, make("b", {}, path.join(" › ")), " wants to call ", make("code", {}, tool)),
      make("pre", {}, json(input)),
      reserved && !isOperator ? make("small", {}, "An operator has to decide.") : choices,
    );
  });
}
