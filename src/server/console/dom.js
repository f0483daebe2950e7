// Builds the page from nodes. Nothing is ever parsed as HTML, so all text stays text.

/** @param {string} id */
export const $ = (id) => /** @type {any} */ (document.getElementById(id));

/**
 * @param {string} tag
 * @param {Record<string, unknown>} properties
 * @param {...(Node | string)} children
 * @returns {any}
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * Changes text only if it differs, so that a selection survives and a screen reader does not repeat it.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Makes `list` show `items`. A row lasts as long as its key does, and so keeps the keyboard's focus.
 * @template {{key: string}} T
 * @param {HTMLElement} list
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} create
 * @param {(row: any, item: T) => void} [update]
 */
export function reconcile(list, items, create, update) {
  const keys = new Set(items.map((item) => item.key));
  const rows = new Map([...list.children].map((row) => [row.getAttribute("data-key") ?? "", row]));
  rows.forEach((row, key) => keys.has(key) || row.remove());
  items.forEach((item, at) => {
    const row = rows.get(item.key) ?? create(item);
    row.setAttribute("data-key", item.key);
    if (list.children[at] !== row) list.insertBefore(row, list.children[at] ?? null);
    update?.(row, item);
  });
}
