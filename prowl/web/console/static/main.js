// Chooses the page for the address, and shows its loading, empty and error states.

import { get, takeToken } from "./api.js";
import { compiledPage } from "./compiled.js";
import { card, faint, h } from "./dom.js";
import { failurePage } from "./failure.js";
import { failuresPage } from "./failures.js";
import { modelsPage } from "./models.js";
import { overviewPage } from "./overview.js";
import { patternsPage } from "./patterns.js";
import { playPage } from "./play.js";
import { versionPage } from "./version.js";

const ROUTES = [
  [/^$/, overviewPage],
  [/^failures$/, failuresPage],
  [/^failures\/(\d+)$/, failurePage],
  [/^failures\/patterns$/, patternsPage],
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

function tokenForm() {
  const field = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", field.value.trim());
    show();
  };
  return [
    h("h1", {}, "This server needs its token"),
    card(null,
      sessionStorage.getItem("token") && h("p", { class: "notice bad", role: "alert" }, "That isn't its token."),
      h("p", {}, "Open the whole link that ", h("code", {}, "prowl up"), " or ", h("code", {}, "prowl play"), " printed. If it was started with ",
        h("code", {}, "PROWL_CONSOLE_TOKEN"), " or ", h("code", {}, "PROWL_PLAY_TOKEN"), " set, enter that value."),
      h("form", { class: "row", onsubmit }, h("label", {}, "Token ", field), h("button", { class: "primary" }, "Open"))),
  ];
}

function errorPage(error) {
  if (error.status === 401) return tokenForm();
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
  const [pattern, page] = ROUTES.find(([candidate]) => candidate.test(path)) ?? [];
  if (!page) throw new Error("There is no such page.");
  return page(new URLSearchParams(query), ...path.match(pattern).slice(1));
}

async function show({ message, tone } = {}) {
  takeToken();
  const turn = ++newest;
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const focused = document.activeElement.id;
  const tabs = [...document.querySelectorAll("nav a")];
  const current = tabs.findLast((tab) => path.replace("compiled", "models").startsWith(tab.hash.slice(2)));
  for (const tab of tabs) {
    if (tab === current) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  main.setAttribute("aria-busy", "true");
  if (path !== shownPath) main.replaceChildren(faint("Loading…"));
  const content = await build(path, query).catch(errorPage);
  if (turn !== newest) return;
  const banner = message && h("p", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, message);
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
