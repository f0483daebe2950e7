// The page's address, which alone says what is on the screen.

/**
 * @typedef {object} Address
 * @property {"new" | "threads" | "thread" | "inbox" | "team" | "unknown"} page
 * @property {string} thread Empty on any other page than a thread's.
 * @property {Record<string, string | undefined>} query
 */

/**
 * Reads `#/threads/ID?run=…` and the like. `#ID` is short for a thread.
 * @param {string} hash
 * @returns {Address}
 */
export function parseAddress(hash) {
  const fragment = hash.replace(/^#/, "");
  if (fragment && !fragment.startsWith("/")) return { page: "thread", thread: decode(fragment), query: {} };

  const [path, ...search] = fragment.split("?");
  const query = Object.fromEntries(new URLSearchParams(search.join("?")));
  const [, page = "", ...rest] = path.split("/");
  const thread = decode(rest.join("/"));
  if (page === "threads" && thread) return { page: "thread", thread, query };
  if (page === "threads" || page === "inbox" || page === "team") return { page, thread: "", query };
  return { page: page ? "unknown" : "new", thread: "", query };
}

/**
 * People also type ids as they are, such as `50%-off`.
 * @param {string} text
 */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/**
 * @param {string} path
 * @param {Address["query"]} query Empty values are left out.
 */
export function withQuery(path, query) {
  const search = new URLSearchParams();
  for (const [key, value] of Object.entries(query)) {
    if (value) search.set(key, value);
  }
  return search.size > 0 ? `${path}?${search}` : path;
}

/**
 * A link within the console. It has the page's path, since a bare fragment would be resolved against `<base>`.
 * @param {string} page
 * @param {Address["query"]} [query]
 */
export function linkTo(page, query = {}) {
  return `${location.pathname}${location.search}#${withQuery(`/${page}`, query)}`;
}

/**
 * @param {string} thread
 * @param {Address["query"]} [query]
 */
export function linkToThread(thread, query) {
  return linkTo(`threads/${encodeURIComponent(thread)}`, query);
}
