// Building pages. Strings only ever become text nodes, so nothing stored can turn into markup.

export const COLOURS = ["#2456c9", "#d9480f", "#2b8a3e", "#9c36b5", "#b08900", "#0b7285", "#c2255c", "#5c677d"];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const link = (path, ...children) => h("a", { href: `#/${path}` }, children);
export const faint = (...children) => h("p", { class: "faint" }, children);
export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);
export const swatch = (colour) => h("span", { class: "swatch", style: { background: colour } });
export const legend = (items) =>
  h("div", { class: "legend" }, items.map(([name, colour]) => h("span", {}, colour && swatch(colour), name)));

export function number(value, digits = 3) {
  if (value == null) return "–";
  if (Number.isInteger(value) || Math.abs(value) >= 10 ** digits) return Math.round(value).toLocaleString("en");
  return String(Number(value.toPrecision(digits)));
}

const TONES = {
  good: ["passed", "promoted", "champion", "fixed", "agreed", "trusted"],
  bad: ["failed", "regressed", "withdrawn", "confirmed", "misleading"],
  unsure: ["inconclusive", "held", "flagged", "open", "waiting", "unconfirmed", "doubtful"],
};

export function badge(text) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(text.split(" ")[0]));
  return h("span", { class: `badge ${tone ?? ""}` }, text);
}

// A header is its content, or {content, sort} where sort is an aria-sort value.
export function table(headers, rows) {
  const head = headers.map((header) => h("th", { scope: "col", "aria-sort": header.sort }, header.content ?? header));
  const body = rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))));
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

// A table that grows with every cycle scrolls by itself, so that what follows it stays within reach.
export const longTable = (headers, rows) => Object.assign(table(headers, rows), { className: "table long", tabIndex: 0 });

// Options are [value, text] pairs.
export function select(label, options, chosen, change) {
  const items = options.map(([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text));
  const attributes = { id: `choose-${label}`, "aria-label": label, onchange: (event) => change(event.target.value) };
  return h("label", {}, `${label} `, h("select", attributes, items));
}

export const facts = (pairs) => h("dl", {}, pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

// Asks a question in a modal dialog, and resolves to whether the person agreed.
export function confirmed(question, detail, agreement) {
  const dialog = h("dialog", { "aria-label": question }, h("h2", {}, question), h("p", {}, detail),
    h("form", { method: "dialog", class: "row" }, h("button", { class: "primary", value: "yes" }, agreement), h("button", { autofocus: true }, "Cancel")));
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => (dialog.remove(), resolve(dialog.returnValue === "yes"))));
}

export const notice = () => h("p", { class: "notice", role: "status" });

export function tell(place, text, tone) {
  place.className = `notice ${tone}`;
  place.textContent = text;
}

// A button that runs `work`, can't be pressed twice meanwhile, and reports a failure in `place`.
export function action(label, place, work, attributes = {}) {
  let busy = false;
  const onclick = async () => {
    if (busy) return;
    busy = true;
    tell(place, "Working…", "unsure");
    try {
      tell(place, (await work()) ?? "", "good");
    } catch (error) {
      tell(place, error.message, "bad");
    }
    busy = false;
  };
  return h("button", { type: "button", onclick, ...attributes }, label);
}
