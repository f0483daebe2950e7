// Numbers, times and reasons in words.

/** @import { StopReason, Usage } from "../types.js" */

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const money = new Intl.NumberFormat("en", { minimumFractionDigits: 4, maximumFractionDigits: 4 });

/** @type {[unit: string, milliseconds: number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];

/** @param {number} number */
export function formatNumber(number) {
  return whole.format(number);
}

/**
 * @param {number} number
 * @param {string} noun
 * @param {string} [plural]
 */
export function count(number, noun, plural = `${noun}s`) {
  return `${formatNumber(number)} ${number === 1 ? noun : plural}`;
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  return bytes < 2 ** 20 ? count(bytes, "byte") : `${compact.format(bytes / 2 ** 20)} MiB`;
}

/** @param {number} milliseconds */
export function formatDuration(milliseconds) {
  if (milliseconds < 1000) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (milliseconds < 60_000) return `${(milliseconds / 1000).toFixed(1)} s`;
  const index = UNITS.findIndex(([, length]) => milliseconds >= length);
  const [unit, length] = UNITS[index];
  const [nextUnit, nextLength] = UNITS[index + 1];
  const rest = Math.floor((milliseconds % length) / nextLength);
  return `${Math.floor(milliseconds / length)} ${unit}${rest ? ` ${rest} ${nextUnit}` : ""}`;
}

/**
 * Such as "5 min ago" or "in 2 h".
 * @param {number} time
 * @param {number} now
 */
export function formatRelative(time, now) {
  const distance = Math.abs(time - now);
  if (time <= now && distance < 60_000) return "just now";
  const [unit, length] = UNITS.find(([, size]) => distance >= size) ?? ["s", 1000];
  const span = `${Math.floor(distance / length)} ${unit}`;
  return time > now ? `in ${span}` : `${span} ago`;
}

/** @param {number} time */
export function formatDateTime(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/** @param {Usage} usage */
export function formatTokens(usage) {
  return compact.format(usage.input_tokens + usage.output_tokens);
}

/**
 * It has no currency, since that is the one of the models' prices. Empty if no price is known.
 * @param {Usage} usage
 */
export function formatCost(usage) {
  if (usage.cost !== undefined) return usage.cost > 0 && usage.cost < 0.00005 ? "< 0.0001" : money.format(usage.cost);
  return usage.cost_at_least ? `≥ ${money.format(usage.cost_at_least)}` : "";
}

/** @param {Usage} usage */
export function formatUsage(usage) {
  const cost = formatCost(usage);
  const parts = [count(usage.model_calls, "model call"), `${formatTokens(usage)} tokens`, cost && `cost ${cost}`];
  return parts.filter(Boolean).join(" · ");
}

/**
 * The start of a text, on one line.
 * @param {string} text
 */
export function excerpt(text) {
  return text.slice(0, 240).replace(/\s+/g, " ").trim();
}

/** @param {string} text */
export function capitalize(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * What follows "Stopped by".
 * @param {StopReason} reason
 */
export function describeStop({ kind, name, agent, tool, limit = 0, milliseconds = 0 }) {
  /** @type {Record<string, string | undefined>} */
  const causes = {
    guardrail: `the guardrail “${name}”`,
    handoffs: `the limit of ${count(limit, "handoff")}`,
    agent_model_calls: `${agent}'s limit of ${count(limit, "model call")}`,
    model_calls: `the budget of ${count(limit, "model call")}`,
    tokens: `the budget of ${count(limit, "token")}`,
    cost: `the budget for cost, ${limit}`,
    time: `the time limit of ${formatDuration(milliseconds)}`,
    output_tokens: "the limit on output tokens",
    repeated_call: `a loop: ${agent} kept making the same call of ${tool}`,
  };
  return causes[kind] ?? kind;
}
