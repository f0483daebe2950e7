// Talks to the server.

import { $ } from "./dom.js";

/** @type {Promise<void> | undefined} */
let signingIn;

/** Takes the token from the link that `serve` prints, and keeps it out of the address bar and the history. */
function signInByLink() {
  const token = location.hash.startsWith("#token=") && new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  sessionStorage.token = token.replace(/[^ -~]/g, "");
  history.replaceState(null, "", location.pathname);
  return true;
}

signInByLink();
// A link that is pasted into an open console changes only the fragment, which loads nothing.
addEventListener("hashchange", () => signInByLink() && location.reload());

function signIn() {
  signingIn ??= new Promise((resolve) => {
    $("login").showModal();
    $("login").onclose = () => {
      sessionStorage.token = $("token").value.trim().replace(/[^ -~]/g, "");
      $("token").value = "";
      signingIn = undefined;
      resolve();
    };
  });
  return signingIn;
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
async function request(path, options = {}) {
  const headers = new Headers(options.headers);
  if (sessionStorage.token) headers.set("authorization", `Bearer ${sessionStorage.token}`);
  const response = await fetch(`v1/${path}`, { ...options, headers });
  if (response.status === 401) return signIn().then(() => request(path, options));
  if (response.ok) return response;
  const message = (await response.json().catch(() => ({}))).error?.message ?? response.statusText;
  throw Object.assign(new Error(message), { status: response.status });
}

/** @param {string} path */
export const get = async (path) => (await request(path)).json();

/**
 * @param {string} path
 * @param {object} [body]
 */
export async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  const response = await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  return response.status === 204 ? undefined : response.json();
}

/**
 * Gives each event of a run until it ends or waits, and goes on where it was after a broken connection.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(event: any) => void} onEvent
 */
export async function follow(path, signal, onEvent) {
  /** @type {Record<string, string>} */
  const headers = {};
  while (!signal.aborted) {
    try {
      const response = await request(path, { signal, headers });
      if (response.status === 204 || !response.body) return;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const lines = (rest + chunk.value).split("\n\n");
        rest = lines.pop() ?? "";
        for (const line of lines.flatMap((event) => event.split("\n"))) {
          if (line.startsWith("id: ")) headers["last-event-id"] = line.slice(4);
          if (line.startsWith("data: ")) onEvent(JSON.parse(line.slice(6)));
        }
      }
    } catch (/** @type {any} */ error) {
      if (error.status < 429) throw error;
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}
