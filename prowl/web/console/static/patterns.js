// What the model gets wrong, in plain words, and whether later versions have mended it.

import { address, get, go } from "./api.js";
import { lineChart, withoutWithdrawn } from "./charts.js";
import { card, faint, h, link, number, select } from "./dom.js";

const FAILURES_SHOWN = 12;

export async function patternsPage(query) {
  const report = await get(`patterns?${query}`);
  const title = h("h1", {}, "Patterns");
  if (!report.sets.length) return [title, card(null, "No failure set has been mined yet. Each cycle mines one.")];
  return [
    title,
    faint("What the learned world gets wrong, the costliest first. Each region also holds on episodes that it wasn't fitted on."),
    h("div", { class: "row" },
      select("Failure set of cycle", report.sets.map((set) => [set, set]), report.id, (cycle) => go({ cycle, all: null })),
      link(`failures?cycle=${report.id}`, "List its failures")),
    report.changes && card("What changed since the fork", report.changes.lines.map((line) => h("p", {}, line))),
    card(null, h("p", {}, report.summary)),
    report.patterns.map((found, index) => pattern(found, index + 1, query.get("all") === String(index + 1))),
  ];
}

function pattern({ text, fault, failures, errors }, place, whole) {
  const listed = whole ? failures : failures.slice(0, FAILURES_SHOWN);
  const more = failures.length - listed.length;
  const links = listed.map((episode) => [link(`failures/${episode}`, episode), " "]);
  const series = withoutWithdrawn({ name: "error", points: errors.map(({ version, error }) => [version, error]) },
    (version) => errors.some((row) => row.version === version && row.withdrawn));
  return card(`${place}. ${fault[0].toUpperCase()}${fault.slice(1)}`,
    h("div", { class: "halves" },
      h("div", {},
        h("p", {}, text),
        failures.length ? h("p", {}, "Failures, worst first: ", links, more > 0 && h("a", { href: address({ all: place }) }, `and ${number(more)} more`)) : faint("None of its episodes was mined as a failure.")),
      errors.length > 1
        ? h("figure", {}, faint("Mean error on these steps"), lineChart("Error by version", series, { xName: "version of the world model", fromZero: true, height: 130 }))
        : faint("No later version has been trained yet.")));
}
