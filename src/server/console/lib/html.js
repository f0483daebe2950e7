// Templates. They make elements and text nodes, and no text is ever parsed as HTML.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

/** @typedef {import("preact").ComponentChildren} Content */

/** @type {(strings: TemplateStringsArray, ...values: unknown[]) => Content} */
export const html = htm.bind(h);
