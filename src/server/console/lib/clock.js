// The server's time, by which deadlines fall due and events are stamped.

/** A `Date` header has whole seconds, so a smaller difference is not real. */
const PRECISION_MS = 2500;

let skew = 0;

export function now() {
  return Date.now() + skew;
}

/** @param {string | null} date The `Date` header of a quick response. */
export function setClock(date) {
  const difference = Date.parse(date ?? "") - Date.now();
  skew = Math.abs(difference) > PRECISION_MS ? difference : 0;
}
