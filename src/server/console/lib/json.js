// JSON in which long numbers keep their digits, so that nobody approves or edits a rounded id.

/** Browsers have these, and TypeScript's library does not yet. */
const { rawJSON, isRawJSON } =
  /** @type {{rawJSON?: (text: string) => object, isRawJSON?: (it: unknown) => boolean}} */ (
    /** @type {unknown} */ (JSON)
  );

/** @param {string} text */
export function parseJson(text) {
  if (!rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const keepDigits = (_key, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(context.source) : value;
  return JSON.parse(text, keepDigits);
}

/**
 * The fields of an object or the items of a list. Any other value has none.
 * @param {unknown} value
 * @returns {[string, unknown][]}
 */
export function entriesOf(value) {
  return typeof value === "object" && value !== null && !isRawJSON?.(value) ? Object.entries(value) : [];
}

/**
 * A text as it is, and anything else as JSON.
 * @param {unknown} value
 */
export function textOf(value) {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

/**
 * Reads JSON that a person has typed.
 * @param {string} what Names it in the error.
 * @param {string} text
 */
export function parseTyped(what, text) {
  try {
    return parseJson(text);
  } catch (cause) {
    throw new Error(`${what} is not valid JSON: ${cause instanceof Error ? cause.message : cause}`, { cause });
  }
}
