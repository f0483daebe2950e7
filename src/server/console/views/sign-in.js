// Asks for the server's token.

/** @import { RequestError } from "../lib/api.js" */

import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { html } from "../lib/html.js";
import { isPossibleToken, signIn } from "../lib/session.js";
import { Problem } from "./parts.js";

const NOT_ASCII = "A token has only Latin letters, digits and signs. Check the keyboard's layout.";

/** @param {{refusal: RequestError, hadToken: boolean}} props */
export function SignIn({ refusal, hadToken }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [mistake, setMistake] = useState("");
  useEffect(() => input.current?.select(), [refusal]);

  const onSubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const text = input.current?.value.trim() ?? "";
    setMistake(isPossibleToken(text) ? "" : NOT_ASCII);
    if (isPossibleToken(text)) signIn(text);
  };
  const isExplained = hadToken || refusal.status !== 401;
  return html`
    <main class="sign-in">
      <form class="card" onSubmit=${onSubmit}>
        <h1><img src="console/icon.svg" alt="" />Sign in to greenroom</h1>
        <label for="token">Token</label>
        <input id="token" ref=${input} type="password" autocomplete="off" required autofocus />
        <${Problem} text=${mistake || (isExplained ? `The server did not let you in: ${refusal.message}.` : "")} />
        <button class="primary">Sign in</button>
        <p class="hint">
          Unless <code>GREENROOM_TOKEN</code> is set, <code>greenroom serve</code> prints a link that signs you in, and
          keeps its token in <code>.greenroom/token</code>.
        </p>
      </form>
    </main>
  `;
}
