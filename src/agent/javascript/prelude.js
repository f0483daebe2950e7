// Sets up the world that a script sees: its tools, and a clock and dice that a replay repeats.

/**
 * What `engine.rs` provides.
 * @typedef {object} Host
 * @property {(tool: string, json: string) => number} call Asks for a call, and gives its number.
 * @property {(line: string) => void} log
 * @property {() => number} now
 * @property {() => number} random
 */

/** No longer array fits in memory, so a longer one is all holes. */
const MAX_ARRAY_LENGTH = 2 ** 26;
/** The engine cannot be interrupted while one of these runs through an array's holes. */
const ARRAY_SCANS = [
  "copyWithin", "flat", "flatMap", "join", "reverse", "shift", "slice", "sort", "splice",
  "toLocaleString", "unshift",
];

/**
 * Makes JSON of what `JSON.stringify` would drop or refuse, such as the errors from `allSettled`.
 * @param {string} _key
 * @param {unknown} value
 */
function plain(_key, value) {
  if (typeof value === "string") return value.toWellFormed();
  if (typeof value === "bigint" || value instanceof Error) return String(value).toWellFormed();
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  if (value instanceof Promise) throw new TypeError("a promise is used in place of its value; await it");
  return value;
}

/** @param {unknown} value */
function asText(value) {
  return typeof value === "string" ? value.toWellFormed() : JSON.stringify(value, plain);
}

/**
 * A line of the log must not end the script.
 * @param {unknown} value
 */
function asLogText(value) {
  try {
    return asText(value);
  } catch {
    return Object.prototype.toString.call(value);
  }
}

/** @param {Host} host */
function replaceGlobals(host) {
  Math.random = host.random;
  Date.now = host.now;
  const RecordedDate = new Proxy(Date, {
    apply: (target) => String(new target(host.now())),
    construct: (target, parts, subclass) =>
      Reflect.construct(target, parts.length > 0 ? parts : [host.now()], subclass),
  });
  Date.prototype.constructor = RecordedDate;

  /** @param {unknown[]} values */
  const log = (...values) => host.log(values.map(asLogText).join(" "));
  const console = { log, debug: log, info: log, warn: log, error: log };
  // The garbage collector would show through these two.
  for (const name of ["WeakRef", "FinalizationRegistry", "performance"]) {
    Reflect.deleteProperty(globalThis, name);
  }
  Object.assign(globalThis, { Date: RecordedDate, performance: { now: host.now }, console });
}

function limitArrayScans() {
  for (const name of ARRAY_SCANS) {
    const checked = new Proxy(Reflect.get(Array.prototype, name), {
      apply(scan, array, parts) {
        if (array.length > MAX_ARRAY_LENGTH) throw new RangeError("the array is too long");
        return Reflect.apply(scan, array, parts);
      },
    });
    Reflect.set(Array.prototype, name, checked);
  }
}

/**
 * @param {Host} host
 * @param {string[]} names The tools that the script may call.
 */
export function setUp(host, names) {
  replaceGlobals(host);
  limitArrayScans();

  /** @type {Map<number, (text: string, isError: boolean) => void>} */
  const pending = new Map();

  /** @param {string} name */
  const tool = (name) => async (input = {}) => {
    const call = host.call(name, JSON.stringify(input, plain) ?? "null");
    // It is made now, so that its stack has the line of the call.
    const error = new Error();
    return new Promise((resolve, reject) => {
      pending.set(call, (text, isError) => {
        if (isError) reject(Object.assign(error, { message: `${name}: ${text}` }));
        else resolve(text);
      });
    });
  };
  /** @param {string} name */
  const unknown = (name) => () => {
    throw new TypeError(`a script has no tool \`${name}\`; it has: ${names.join(", ")}`);
  };
  const tools = new Proxy(Object.fromEntries(names.map((name) => [name, tool(name)])), {
    get: (known, name) =>
      typeof name !== "string" || name in known || ["then", "toJSON"].includes(name)
        ? Reflect.get(known, name)
        : unknown(name),
  });

  return {
    /** @param {(tools: object) => Promise<unknown>} script */
    run: async (script) => asText(await script(tools)),
    /**
     * @param {number} call
     * @param {string} text
     * @param {boolean} isError
     */
    settle(call, text, isError) {
      pending.get(call)?.(text, isError);
      pending.delete(call);
    },
  };
}
