// The images and PDFs of a message. Their bytes come from the thread's store, and from nowhere else.

/** @import { AttachmentInfo, FileBody } from "../types.js" */

import { useEffect, useState } from "../vendor/hooks.js";
import { threadRoute } from "../lib/api.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

/** @param {{thread: string, files: AttachmentInfo[]}} props */
export function Attachments({ thread, files }) {
  if (files.length === 0) return null;
  return html`
    <div class="attachments">${files.map((file) => html`<${StoredFile} thread=${thread} file=${file} />`)}</div>
  `;
}

/** @param {{thread: string, file: AttachmentInfo}} props */
function StoredFile({ thread, file }) {
  /** @type {{value?: FileBody, error?: Error}} */
  const { value, error } = useResource(threadRoute(thread, "attachments", file.id));
  if (error && !value) return html`
    <span class="file" title=${error.message}><${Icon} name="failed" />${nameOf(file)}</span>
  `;
  return html`<${File} file=${{ ...file, base64: value?.base64 ?? "" }} />`;
}

/** @param {{file: FileBody}} props */
export function File({ file }) {
  const [url, setUrl] = useState(/** @type {string | undefined} */ (undefined));
  useEffect(() => {
    if (!file.base64) return undefined;
    const text = atob(file.base64);
    const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
    const made = URL.createObjectURL(new Blob([bytes], { type: file.media_type }));
    setUrl(made);
    return () => URL.revokeObjectURL(made);
  }, [file.base64, file.media_type]);

  const name = nameOf(file);
  if (file.media_type.startsWith("image/")) {
    return html`
      <a class="thumbnail" href=${url} target="_blank" title=${name}>${url && html`<img src=${url} alt=${name} />`}</a>
    `;
  }
  // The name is the sender's, and must not decide what program opens the file.
  const download = name.toLowerCase().endsWith(".pdf") ? name : `${name}.pdf`;
  return html`
    <a class="file" href=${url} download=${download}><${Icon} name="file" /><bdi class="clip">${name}</bdi></a>
  `;
}

/** @param {{name?: string, media_type: string}} file */
export function nameOf(file) {
  return file.name ?? file.media_type.replace("/", ".");
}
