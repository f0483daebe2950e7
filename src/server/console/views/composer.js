// The message box. What is typed stays in it until the server has taken it.

/** @import { Content } from "../lib/html.js" */
/** @import { Draft } from "../lib/drafts.js" */
/** @import { Choices, Delivery } from "../state/delivery.js" */

import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { linkToThread } from "../lib/address.js";
import { post, threadRoute } from "../lib/api.js";
import { loadDraft, saveDraft } from "../lib/drafts.js";
import { describeStop, formatBytes } from "../lib/format.js";
import { useAction, useIsSettled, useListener } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { isComposing, readFile, valueOf } from "../lib/input.js";
import { useSession } from "../lib/session.js";
import { Icon } from "./icon.js";
import { Button, Problem } from "./parts.js";

const FILE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];
const hasKeyboard = matchMedia("(pointer: fine)");

/**
 * @param {object} props
 * @param {string} props.thread Empty to begin one.
 * @param {Choices} props.choices
 * @param {string} props.placeholder
 * @param {boolean} [props.isStale] Whether the thread may no longer stand as `choices` has it.
 * @param {string} [props.agent] The agent that is to take a new thread.
 * @param {() => void} [props.onSent]
 * @param {Content} [props.children] More controls.
 */
export function Composer({ thread, choices, placeholder, isStale = false, agent, onSent, children }) {
  const { usual, other, hint } = choices;
  const { team } = useSession();
  const [draft, setDraft] = useState(() => loadDraft(thread));
  const box = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  const picker = useRef(/** @type {HTMLInputElement | null} */ (null));
  const action = useAction();
  const isOtherSettled = useIsSettled(`${other?.label} ${hint}`);
  const isBlocked = action.isBlocked || isStale || !draft.text.trim();
  useEffect(() => {
    if (hasKeyboard.matches) box.current?.focus({ preventScroll: true });
  }, []);

  /** @param {Partial<Draft>} changes */
  const edit = (changes) => {
    const { text, files } = { ...loadDraft(thread), ...changes };
    setDraft(saveDraft(thread, text, files));
    action.forget();
  };
  const attach = async (/** @type {File[]} */ picked) => {
    checkFiles(picked, loadDraft(thread).files, team.attachment_bytes);
    const files = await Promise.all(picked.map(readFile));
    edit({ files: [...loadDraft(thread).files, ...files] });
  };
  const send = async (/** @type {Delivery} */ delivery) => {
    const sent = loadDraft(thread);
    const to = thread || sent.key;
    await deliver(to, sent, delivery, agent);
    // More may have been typed meanwhile.
    const { text, files } = loadDraft(thread);
    edit({
      text: text.startsWith(sent.text) ? text.slice(sent.text.length) : text,
      files: files.filter((file) => !sent.files.includes(file)),
    });
    onSent?.();
    if (!thread && box.current) location.assign(linkToThread(to));
  };

  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event) || !hasKeyboard.matches) return;
    event.preventDefault();
    if (usual && loadDraft(thread).text.trim() && !isStale) action.run(() => send(usual));
  };
  /** @type {(event: Event, files?: FileList | null) => void} */
  const takeFiles = (event, files) => {
    const picked = [...(files ?? [])];
    if (picked.length === 0) return;
    event.preventDefault();
    action.run(() => attach(picked));
    if (picker.current) picker.current.value = "";
  };
  const onPaste = (/** @type {ClipboardEvent} */ event) => {
    // Office programs copy text along with a picture of it.
    if (!event.clipboardData?.getData("text")) takeFiles(event, event.clipboardData?.files);
  };
  // A browser would leave the page for a file that is dropped beside the box.
  useListener(window, "dragover", (event) => {
    if (event instanceof DragEvent && event.dataTransfer?.types.includes("Files")) event.preventDefault();
  });
  useListener(window, "drop", (event) => event instanceof DragEvent && takeFiles(event, event.dataTransfer?.files));

  return html`
    <div class="composer">
      <${Problem} text=${action.problem} />
      <div class="box">
        ${draft.files.length > 0 && html`
          <div class="attachments">
            ${draft.files.map((file) => html`
              <span class="file">
                <bdi class="clip">${file.name}</bdi>
                <${Button} kind="quiet small" label="Remove ${file.name}"
                  onPress=${() => edit({ files: draft.files.filter((each) => each !== file) })}>
                  <${Icon} name="close" />
                <//>
              </span>
            `)}
          </div>
        `}
        <textarea ref=${box} rows="1" dir="auto" aria-label="Message" placeholder=${placeholder} value=${draft.text}
          onInput=${(/** @type {InputEvent} */ event) => edit({ text: valueOf(event) })} onKeyDown=${onKeyDown}
          onPaste=${onPaste} />
        <div class="controls">
          <input ref=${picker} type="file" hidden multiple accept=${FILE_TYPES.join()}
            onChange=${(/** @type {Event} */ event) => takeFiles(event, picker.current?.files)} />
          <${Button} kind="quiet" label="Attach an image or a PDF" onPress=${() => picker.current?.click()}>
            <${Icon} name="attach" />
          <//>
          ${children}
          <span class="spacer" />
          ${other && html`
            <${Button} isBlocked=${isBlocked || !isOtherSettled} onPress=${() => action.run(() => send(other))}>
              ${other.label}
            <//>
          `}
          ${usual && html`
            <${Button} kind="primary" isBlocked=${isBlocked} onPress=${() => action.run(() => send(usual))}>
              ${usual.label}
            <//>
          `}
        </div>
      </div>
      <p class="hint">${draft.files.length > 0 && !draft.text.trim() ? "Add a few words to send this." : hint}</p>
    </div>
  `;
}

/**
 * The server checks them too, but only once the message is sent, and cannot name the file.
 * @param {File[]} picked
 * @param {Draft["files"]} attached
 * @param {number} limit In bytes, for all of them.
 */
function checkFiles(picked, attached, limit) {
  let total = attached.reduce((sum, file) => sum + file.base64.length * 0.75, 0);
  for (const { name, type, size } of picked) {
    total += size;
    const isKnown = FILE_TYPES.includes(type);
    if (size === 0) throw new Error(`The file ${name} is empty.`);
    if (type && !isKnown) throw new Error(`The file ${name} is no PNG, JPEG, GIF or WebP image, and no PDF.`);
    if (total > limit) throw new Error(`The file ${name} is too large: a message takes ${formatBytes(limit)} in all.`);
  }
}

/**
 * @param {string} thread
 * @param {Draft} draft
 * @param {Delivery} delivery
 * @param {string | undefined} agent
 */
async function deliver(thread, { text, files, key }, delivery, agent) {
  if (delivery.via === "steer") {
    await post(threadRoute(thread, "steer"), { message: text, attachments: files, key });
  } else if (delivery.via === "answer") {
    if (files.length > 0) throw new Error("An answer takes no files. Remove them, or queue the message.");
    await post(threadRoute(thread, "waits", delivery.wait), { value: text });
  } else {
    const body = { prompt: text, attachments: files, key, agent, if_busy: delivery.ifBusy };
    const run = await post(threadRoute(thread, "runs"), body);
    // A prompt that is turned away is not stored, so no event will tell of it.
    if (run.status === "stopped") throw new Error(`This was refused by ${describeStop(run.reason)}. ${run.text}`);
    if (run.status === "failed") throw new Error(run.error);
  }
}
