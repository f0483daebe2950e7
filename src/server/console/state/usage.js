// Sums of what model calls cost.

/** @import { Usage } from "../types.js" */

/** @type {Usage} */
export const NO_USAGE = Object.freeze({ model_calls: 0, input_tokens: 0, output_tokens: 0 });

/**
 * The sum has a `cost` only if that of each call is known.
 * @param {Usage} one
 * @param {Usage} other
 * @returns {Usage}
 */
export function addUsage(one, other) {
  const known = (one.cost ?? one.cost_at_least ?? 0) + (other.cost ?? other.cost_at_least ?? 0);
  const isWhole = [one, other].every((usage) => usage.cost !== undefined || usage.model_calls === 0);
  return {
    model_calls: one.model_calls + other.model_calls,
    input_tokens: one.input_tokens + other.input_tokens,
    output_tokens: one.output_tokens + other.output_tokens,
    ...(isWhole ? { cost: known } : { cost_at_least: known }),
  };
}
