// Chooses the page for the address, and shows its loading, empty and error states.

import { get, takeToken } from "./api.js";
import { compiledPage } from "./compiled.js";
import { card, faint, h } from "./dom.js";
import { failurePage } from "./failure.js";
import { failuresPage } from "./failures.js";
import { modelsPage } from "./models.js";
import { overviewPage } from "./overview.js";
import { playPage } from "./play.js";
import { versionPage } from "./version.js";

const ROUTES = [
  [/^$/, overviewPage],
  [/^failures$/, failuresPage],
  [/^failures\/(\d+)$/, failurePage],
  [/^models$/, modelsPage],
  [/^models\/(\w+)\/(\d+)$/, versionPage],
  [/^compiled\/([^/]+)\/(\d+)$/, compiledPage],
  [/^play$/, playPage],
];
const main = document.querySelector("main");
const dagster = document.querySelector("#dagster");
let links;
let newest = 0;
let shownPath = null;

function trouble(error) {
  const retry = h("button", { onclick: () => show() }, "Try again");
  if (!error.empty) return [h("h1", {}, "This page can't be shown"), card(null, h("p", { role: "alert" }, error.message), retry)];
  const how = ["Run ", h("code", {}, "prowl run"), ", or launch the job ", h("code", {}, "cycle"), " in the Dagster UI."];
  return [h("h1", {}, error.message), card(null, h("p", {}, how), retry)];
}

async function build(path, query) {
  links ??= await get("links");
  Object.assign(dagster, { href: links.dagster, hidden: !links.dagster });
  document.querySelector("nav").hidden = links.play_only;
  if (links.play_only) path = "play";
  const [pattern, page] = ROUTES.find(([each]) => each.test(path)) ?? [];
  if (!page) throw new Error("There is no such page.");
  return page(new URLSearchParams(query), ...path.match(pattern).slice(1));
}

async function show(message) {
  takeToken();
  const turn = ++newest;
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const focused = document.activeElement.id;
  for (const each of document.querySelectorAll("nav a")) {
    if (each.hash.slice(2) === path.split("/")[0].replace("compiled", "models")) each.setAttribute("aria-current", "page");
    else each.removeAttribute("aria-current");
  }
  main.setAttribute("aria-busy", "true");
  if (path !== shownPath) main.replaceChildren(faint("Loading…"));
  const content = await build(path, query).catch(trouble);
  if (turn !== newest) return;
  const banner = message && h("p", { class: "notice good", role: "status" }, message);
  main.replaceChildren(h("div", {}, banner, content));
  main.setAttribute("aria-busy", "false");
  document.title = `${main.querySelector("h1").textContent} · Prowl`;
  (document.getElementById(focused) ?? main).focus({ preventScroll: true });
  if (path !== shownPath || message) scrollTo(0, 0);
  shownPath = path;
}

addEventListener("hashchange", () => show());
addEventListener("refresh", (event) => show(event.detail));
show();
