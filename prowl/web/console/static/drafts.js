// Keeps what someone has typed and not yet sent, while the page is drawn again or the tab goes elsewhere.

import { h } from "./dom.js";

// `saved` is the text that the server holds, and `base` what it held when the draft was begun.
export function draftBox(name, saved = "") {
  const key = `draft:${name}`;
  const draft = JSON.parse(sessionStorage.getItem(key));
  const discard = () => sessionStorage.removeItem(key);
  const element = h("textarea", { id: key, rows: 2, maxlength: 2000 }, draft?.text ?? saved);
  const unchanged = h("textarea", {}, saved).value; // A text area rewrites line endings.
  const edited = () => element.value !== unchanged;
  const base = edited() ? draft.saved : saved;
  element.oninput = () => (edited() ? sessionStorage.setItem(key, JSON.stringify({ text: element.value, saved: base })) : discard());
  if (!edited()) discard();
  return { element, edited, discard, base, outdated: base !== saved };
}
