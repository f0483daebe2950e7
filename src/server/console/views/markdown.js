// Markdown as elements. HTML in it is shown as text, and an image as a link to it.

/** @import { Content } from "../lib/html.js" */
/** @import { MarkedToken, Token, TokenizerExtension, Tokens } from "marked" */

import { useMemo, useState } from "../vendor/hooks.js";
import { Marked } from "../vendor/marked.js";
import { html } from "../lib/html.js";
import { LongText } from "./long-text.js";

/** A longer text is shown as it is, since it is read again with every piece that is streamed. */
const MAX_LENGTH = 100_000;
const MAX_DEPTH = 40;
const LINK_PROTOCOLS = new Set(["http:", "https:", "mailto:"]);
const ENTITIES = new Map([
  ["amp", "&"],
  ["lt", "<"],
  ["gt", ">"],
  ["quot", '"'],
  ["apos", "'"],
  ["nbsp", "\u00a0"],
  ["mdash", "—"],
  ["ndash", "–"],
  ["hellip", "…"],
  ["copy", "©"],
  ["times", "×"],
  ["rarr", "→"],
]);

/**
 * CommonMark leaves `**注意：**请` as it is, since it wants a space after a closing `**` that follows punctuation.
 * Chinese and Japanese have none.
 * @type {TokenizerExtension}
 */
const unspacedBold = {
  name: "unspacedBold",
  level: "inline",
  tokenizer(source) {
    const [raw, text] = /^\*\*(?!\s)([^*\n]{1,500})(?<!\s)\*\*/.exec(source) ?? [];
    if (!raw || !text || !/[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]/.test(text)) return undefined;
    return { type: "strong", raw, text, tokens: this.lexer.inlineTokens(text) };
  },
};

const marked = new Marked({ gfm: true, breaks: true, extensions: [unspacedBold] });

/** @param {{text: string}} props */
export function Markdown({ text }) {
  return useMemo(() => {
    const nodes = text.length <= MAX_LENGTH && tryToRender(text);
    return nodes ? html`<div class="markdown" dir="auto">${nodes}</div>` : html`<${LongText} text=${text} />`;
  }, [text]);
}

/** @param {string} text */
function tryToRender(text) {
  try {
    return renderAll(marked.lexer(text), 0);
  } catch {
    // It is nested too deeply.
    return undefined;
  }
}

/**
 * @param {Token[] | undefined} tokens
 * @param {number} depth
 * @returns {Content[]}
 */
function renderAll(tokens, depth) {
  if (depth > MAX_DEPTH) throw new RangeError("nested too deeply");
  return (tokens ?? []).map((token) => render(/** @type {MarkedToken} */ (token), depth + 1));
}

/**
 * @param {MarkedToken} token
 * @param {number} depth
 * @returns {Content}
 */
function render(token, depth) {
  const inner = "tokens" in token && token.tokens ? renderAll(token.tokens, depth) : undefined;
  switch (token.type) {
    case "text":
      return inner ?? decodeEntities(token.text);
    case "escape":
      return token.text;
    case "paragraph":
      return html`<p>${inner}</p>`;
    case "heading":
      // The page's own headings are above these.
      return html`<${`h${Math.min(token.depth + 2, 6)}`}>${inner}<//>`;
    case "strong":
    case "em":
    case "del":
    case "blockquote":
      return html`<${token.type}>${inner}<//>`;
    case "br":
    case "hr":
      return html`<${token.type} />`;
    case "codespan":
      return html`<code>${token.text}</code>`;
    case "code":
      return html`<${CodeBlock} code=${token.text} language=${token.lang} />`;
    case "list":
      return html`
        <${token.ordered ? "ol" : "ul"} start=${token.start || undefined}>${renderAll(token.items, depth)}<//>
      `;
    case "list_item":
      return html`<li class=${token.task ? "task-item" : undefined}>${inner}</li>`;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return renderTable(token, depth);
    case "link":
      return renderLink(token.href, inner, token.raw);
    case "image":
      return renderLink(token.href, `Image: ${token.text || token.href}`, token.raw);
    case "html":
      // Models break the lines of a table's cell in this way.
      if (/^<br\s*\/?>$/i.test(token.text)) return html`<br />`;
      return token.block ? html`<p class="plain">${token.text}</p>` : token.text;
    case "space":
    case "def":
      return null;
  }
}

/**
 * @param {Tokens.Table} table
 * @param {number} depth
 */
function renderTable({ header, rows }, depth) {
  const renderRow = (/** @type {Tokens.TableCell[]} */ cells) => html`
    <tr>
      ${cells.map((cell) => html`
        <${cell.header ? "th" : "td"} class=${cell.align}>${renderAll(cell.tokens, depth)}<//>
      `)}
    </tr>
  `;
  return html`
    <div class="table" tabindex="0">
      <table><thead>${renderRow(header)}</thead><tbody>${rows.map(renderRow)}</tbody></table>
    </div>
  `;
}

/**
 * @param {string} address
 * @param {Content} label
 * @param {string} source What is shown in place of a link that is not allowed.
 */
function renderLink(address, label, source) {
  const url = URL.parse(decodeEntities(address));
  if (!url || !LINK_PROTOCOLS.has(url.protocol)) return source;
  return html`<a href=${url.href} title=${url.href} target="_blank" rel="noopener noreferrer">${label}</a>`;
}

/** @param {string} text */
function decodeEntities(text) {
  return text.replace(/&(?:([a-z]+)|#(\d{1,7}|x[\da-f]{1,6}));/gi, (entity, name, number) => {
    if (name) return ENTITIES.get(name) ?? entity;
    const code = Number(`0${number}`);
    return code > 0 && code <= 0x10ffff ? String.fromCodePoint(code) : entity;
  });
}

/** @param {{code: string, language?: string}} props */
function CodeBlock({ code, language }) {
  const [copied, setCopied] = useState("");
  const copy = () => navigator.clipboard.writeText(code).then(() => setCopied(code), () => setCopied(""));
  // A browser has a clipboard only on localhost and over TLS.
  return html`
    <figure class="code">
      <figcaption>
        <span class="clip">${language}</span>
        ${isSecureContext && html`
          <button type="button" class="quiet" onClick=${copy}>${copied && copied === code ? "Copied" : "Copy"}</button>
        `}
      </figcaption>
      <pre tabindex="0"><code>${code}</code></pre>
    </figure>
  `;
}
