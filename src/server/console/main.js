// The console. What it shows follows from the address (`lib/address.js`) and from what the server has sent: a
// thread's events are folded in `state/`, and lists are read again and again. The views keep no copy of either.

import { render } from "./vendor/preact.js";
import { html } from "./lib/html.js";
import { takeTokenFromLink } from "./lib/session.js";
import { App } from "./views/app.js";

takeTokenFromLink();
// A link that is pasted into an open console changes only the fragment, which loads nothing.
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());
render(html`<${App} />`, document.body);
