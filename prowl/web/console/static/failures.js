// What the model gets wrong, and where.

import { address, download, get, go } from "./api.js";
import { extent } from "./charts.js";
import { COLOURS, action, badge, card, faint, h, link, notice, number, select, svg, table } from "./dom.js";
import { suspectsCard } from "./suspects.js";

const COLUMNS = [
  ["episode", "Episode"], ["cycle", "Cycle"], ["kind", "Kind"], ["finder", "Finder"],
  ["regret", "Regret"], ["latest_regret", "Regret now"], ["status", "Status"],
];
const KINDS_SHOWN = 8;
const NOTE_SHOWN = 80;
const MAX_PAGE = 1_000_000;

export function statusOf(failure) {
  if (failure.dismissed) return badge("dismissed");
  const fixed = failure.status === "fixed";
  const champion = failure.fixed_in_champion ? "the champion has the fix" : fixed && "not in the champion yet";
  const status = { fixed: `fixed in v${failure.fixed_in}`, regressed: `regressed as of v${failure.scored_by}` }[failure.status];
  return [badge(status ?? failure.status), champion && badge(champion), failure.pinned && badge("pinned")];
}

// An address may name a page that doesn't exist, or no longer does. Then the nearest one is shown.
async function nearestPage(query) {
  const asked = query.get("page");
  const fetchPage = async (page) => (query.set("page", page), get(`failures?${query}`));
  let found = await fetchPage(Math.min(Math.max(parseInt(asked) || 1, 1), MAX_PAGE));
  const last = Math.max(1, Math.ceil(found.total / found.page_size));
  if (Number(query.get("page")) > last) found = await fetchPage(last);
  if (asked != null && asked !== query.get("page") && location.hash.startsWith("#/failures?")) {
    history.replaceState(null, "", address({ page: query.get("page") }));
  }
  return found;
}

export async function failuresPage(query) {
  const [found, suspects] = await Promise.all([nearestPage(query), suspectsCard(query.get("cycle"))]);
  const title = h("h1", {}, "Failures");
  const filtered = Object.keys(found.counts).some((name) => query.has(name));
  if (!found.total && !filtered) {
    return [title, card(null, "No failure has been mined yet. Each cycle adds the real episodes that the learned world mispredicted."), suspects];
  }
  const filters = Object.entries(found.counts).map(([name, counts]) => {
    const options = counts.map(([value, count]) => [value, `${value} (${number(count)})`]);
    if (name === "status") options.push(["pinned", "pinned"]);
    if (query.has(name) && !options.some(([value]) => String(value) === query.get(name))) options.push([query.get(name), query.get(name)]);
    const label = name[0].toUpperCase() + name.slice(1);
    return select(label, [["", "all"], ...options], query.get(name) ?? "", (value) => go({ [name]: value, page: null }));
  });
  const kinds = found.counts.kind.toSorted((a, b) => b[1] - a[1]).slice(0, KINDS_SHOWN);
  const colourOf = (kind) => COLOURS[kinds.findIndex(([name]) => name === kind)] ?? "#aab1bd";
  return [
    title,
    h("div", { class: "row" }, filters, filtered && link("failures", "Clear"),
      link(`failures/patterns${query.has("cycle") ? `?cycle=${encodeURIComponent(query.get("cycle"))}` : ""}`, "Explain the patterns")),
    found.total ? [
      h("div", { class: "halves" },
        card("What goes wrong first", bars(kinds, colourOf, query.get("kind"))),
        found.places.length > 0 && card("Where", map(found.places, colourOf))),
      card(`${number(found.total)} ${found.total === 1 ? "failure" : "failures"}`, listing(found, query), pager(found, query), exports(query.get("cycle"))),
    ] : card(null, "No failure matches these filters."),
    suspects,
  ];
}

function bars(kinds, colourOf, chosen) {
  return h("div", { class: "bars" }, kinds.map(([kind, count]) =>
    h("a", { href: address({ kind: kind === chosen ? null : kind, page: null }), "aria-current": kind === chosen && "true" },
      h("span", {}, kind),
      h("span", { class: "bar", style: { width: `${(100 * count) / kinds[0][1]}%`, background: colourOf(kind) } }),
      number(count))));
}

function map(places, colourOf) {
  const [low, high] = extent(places.flatMap(([, x, y]) => [x, y]));
  const at = (value) => 34 + ((value - low) / (high - low)) * 216;
  const dots = places.map(([episode, x, y, kind]) =>
    svg("a", { href: `#/failures/${episode}`, tabindex: -1 },
      svg("circle", { cx: at(x), cy: at(y), r: 4.5, fill: colourOf(kind), opacity: 0.65 }, svg("title", {}, `Episode ${episode}: ${kind}`))));
  const labels = [low, high].map((value) => [
    svg("text", { x: at(value), y: 20, "text-anchor": "middle" }, number(value)),
    svg("text", { x: 22, y: at(value) + 4, "text-anchor": "end" }, number(value)),
  ]);
  return [
    svg("svg", { viewBox: "-10 8 280 254", class: "map", role: "img", "aria-label": "Where failures began" },
      svg("rect", { x: 26, y: 26, width: 232, height: 232, rx: 4, fill: "#f0f2f6" }), labels, dots),
    faint(`Where the entity at fault stood, in the ${number(places.length)} worst.`),
  ];
}

function listing(found, query) {
  const [sort, descending] = [query.get("sort") ?? "regret", query.get("descending") !== "false"];
  const headers = COLUMNS.map(([key, text]) => ({
    sort: key === sort && (descending ? "descending" : "ascending"),
    content: h("a", { id: `sort-${key}`, href: address({ sort: key, descending: key !== sort || !descending, page: null }) },
      text, key === sort && (descending ? " ↓" : " ↑")),
  }));
  return h("div", { class: "failures" }, table([...headers, "Note"], found.rows.map((failure) => [
    link(`failures/${failure.episode}`, failure.episode), failure.cycle, failure.kind, failure.finder,
    number(failure.regret), number(failure.latest_regret), statusOf(failure),
    failure.note.length > NOTE_SHOWN ? `${failure.note.slice(0, NOTE_SHOWN)}…` : failure.note,
  ])));
}

function pager(found, query) {
  const [page, pages] = [Number(query.get("page")), Math.ceil(found.total / found.page_size)];
  const turn = (text, to) => h("button", { id: `page-${text}`, disabled: to < 1 || to > pages, onclick: () => go({ page: to }) }, text);
  return pages > 1 && h("div", { class: "row" }, turn("Previous", page - 1), `Page ${page} of ${number(pages)}`, turn("Next", page + 1));
}

function exports(cycle) {
  if (!cycle) return faint("Choose a cycle to export its whole failure set.");
  const place = notice();
  const button = (label, suffix) => action(label, place, () => download(`failure-sets/${cycle}/export.${suffix}`, `failure-set-${cycle}.${suffix}`));
  return [h("div", { class: "row" }, `Export all of set ${cycle}:`, button("Parquet", "parquet"), button("CSV", "csv")), place];
}
