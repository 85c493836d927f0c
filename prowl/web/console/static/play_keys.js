// The keyboard of live play, and buttons on the page that do the same for a mouse or a finger.

import { h } from "./dom.js";

const WRONG_KEY = "KeyX";
const KEY_NAMES = { ArrowUp: "↑", ArrowRight: "→", ArrowDown: "↓", ArrowLeft: "←" };
const keyCap = (code) => h("kbd", {}, KEY_NAMES[code] ?? code.replace(/^(Key|Digit)/, ""));

export function keyPad(buttons, { press, report }) {
  const pressable = ({ keys, label }, index) => h("button", {
    class: "pad", tabindex: -1,
    onpointerdown: (event) => (event.currentTarget.setPointerCapture(event.pointerId), press(index, true)),
    onlostpointercapture: () => press(index, false),
    onmousedown: (event) => event.preventDefault(),
    oncontextmenu: (event) => event.preventDefault(),
  }, keys.map(keyCap), label);
  const wrong = h("button", { onclick: () => (report(), wrong.blur()) }, keyCap(WRONG_KEY), "That looked wrong");
  return h("div", { class: "keys" }, buttons.map(pressable), wrong);
}

// Listens until `signal` is aborted.
export function listenForKeys(buttons, { press, releaseAll, report }, signal) {
  function onKey(event) {
    const [down, button] = [event.type === "keydown", buttons.findIndex(({ keys }) => keys.includes(event.code))];
    if (down && (event.ctrlKey || event.metaKey || event.altKey)) return;
    if (button < 0) return down && !event.repeat && event.code === WRONG_KEY && report();
    event.preventDefault();
    if (!event.repeat) press(button, down);
  }
  for (const [name, handler] of Object.entries({ keydown: onKey, keyup: onKey, blur: releaseAll })) addEventListener(name, handler, { signal });
}
