// Requests to the server.

import { parseJson } from "./json.js";

const TOKEN_KEY = "greenroom.token";
/** The server sends a comment every 15 seconds on a quiet stream. */
const SILENCE_MS = 40_000;

/** A refusal, or with the status 0 a request that got no answer. */
export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Whether the server is away, as opposed to refusing. A proxy answers for it with 502 or 504. */
  get isOutage() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

/** Sends `fault` after a request that the server refused for its credentials, or did not answer. */
export const faults = new EventTarget();

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  clear: () => sessionStorage.removeItem(TOKEN_KEY),
};

/**
 * The route of a thread, or of something in it.
 * @param {string} thread
 * @param {...string} parts
 */
export function threadRoute(thread, ...parts) {
  return ["threads", thread, ...parts].map(encodeURIComponent).join("/");
}

/**
 * @param {string} route
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
export async function send(route, options) {
  const headers = new Headers(options.headers);
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const response = await fetch(`v1/${route}`, { ...options, headers }).catch(() => {
    throw new RequestError("The server did not answer.", 0);
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => undefined);
  throw new RequestError(body?.error?.message ?? `The server answered with ${response.status}.`, response.status);
}

/**
 * @param {unknown} cause
 * @param {AbortSignal | null} [signal]
 */
function reported(cause, signal) {
  const error = cause instanceof RequestError ? cause : new RequestError("The server's answer broke off.", 0);
  if ((error.isOutage || error.status === 401) && !signal?.aborted) faults.dispatchEvent(new Event("fault"));
  return error;
}

/**
 * @param {string} route
 * @param {RequestInit} options
 */
async function exchange(route, options) {
  try {
    const text = await (await send(route, options)).text();
    return text ? parseJson(text) : undefined;
  } catch (cause) {
    throw reported(cause, options.signal);
  }
}

/**
 * @param {string} route
 * @param {AbortSignal} [signal]
 */
export function get(route, signal) {
  return exchange(route, { signal });
}

/**
 * @param {string} route
 * @param {object} [body]
 */
export function post(route, body = {}) {
  return exchange(route, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  });
}

/** @param {string} route */
export function remove(route) {
  return exchange(route, { method: "DELETE" });
}

/**
 * Reads server-sent events until their stream ends. `EventSource` cannot send a token.
 * @template T
 * @param {string} route
 * @param {{lastId: string, signal: AbortSignal}} options
 * @param {(data: T, id: string) => void} onEvent
 */
export async function stream(route, { lastId, signal }, onEvent) {
  const headers = new Headers({ accept: "text/event-stream" });
  if (lastId) headers.set("last-event-id", lastId);
  const silence = new AbortController();
  const watchForSilence = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = watchForSilence();
  try {
    const response = await send(route, { headers, signal: AbortSignal.any([signal, silence.signal]) });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    const parse = eventParser((data, id) => {
      try {
        onEvent(parseJson(data), id);
      } catch (fault) {
        // A new connection would only bring the same event again.
        reportError(fault);
      }
    });
    for (let chunk = await reader?.read(); chunk?.value && !signal.aborted; chunk = await reader?.read()) {
      clearTimeout(timer);
      timer = watchForSilence();
      parse(chunk.value);
    }
  } catch (cause) {
    throw reported(cause, signal);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Gives a function that takes the stream's next piece. Our server sends each id before its one line of data.
 * @param {(data: string, id: string) => void} onEvent
 */
function eventParser(onEvent) {
  let unfinished = "";
  let id = "";
  return (/** @type {string} */ piece) => {
    const lines = piece.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("id: ")) id = line.slice(4);
      if (line.startsWith("data: ")) onEvent(line.slice(6), id);
      if (line === "") id = "";
    }
  };
}
