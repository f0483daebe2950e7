// Shows messages, approvals and other waits.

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

/**
 * @param {HTMLElement} list
 * @param {any[]} waits
 * @param {(id: string, value: string) => void} answer
 */
export function showWaits(list, waits, answer) {
  const rows = waits.filter(({ kind }) => kind !== "approval").map((wait) => ({ key: wait.id, ...wait }));
  reconcile(list, rows, ({ id, path, kind, question, choices, name, tool, due }) => {
    const agent = make("b", {}, path.join(" › "));
    const until = due ? ` until ${new Date(due).toLocaleString()}` : "";
    if (kind !== "question") {
      const awaited = kind === "timer" ? "" : ` for ${name ?? tool}`;
      return make("li", { className: "approval" }, make("p", {}, agent, ` waits${awaited}${until}`));
    }
    const text = make("input", { placeholder: "Your answer", ariaLabel: "Answer" });
    const controls = choices.length
      ? choices.map((/** @type {string} */ choice) => make("button", { onclick: () => answer(id, choice) }, choice))
      : [text, make("button", { className: "primary", onclick: () => answer(id, text.value) }, "Answer")];
    return make("li", { className: "approval" }, make("p", {}, agent, " asks: ", question), make("div", {}, ...controls));
  });
}
