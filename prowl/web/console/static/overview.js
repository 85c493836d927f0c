// How the experiment is going, by cycle.

import { get, go } from "./api.js";
import { lineChart, withoutWithdrawn } from "./charts.js";
import { COLOURS, badge, card, faint, h, link, longTable, number, select } from "./dom.js";
import { byTeam, failedShare, pageOf, realReturn } from "./models.js";
import { variantCharts, variantTable } from "./variants.js";

export async function overviewPage(query) {
  const status = await get("overview");
  const cycles = [status.base, ...status.cycles].filter(Boolean);
  const series = (name, read, more) => ({ name, points: cycles.map((cycle) => [cycle.id, read(cycle)]), ...more });
  const chart = (title, lines, note, options) =>
    card(title, lineChart(title, lines, { xName: "cycle (0 is the base)", fromZero: true, ...options }), note);
  const isWithdrawn = (name, cycle) => status.withdrawn[name].includes(cycle.versions[name]);
  const ofModels = (line) => withoutWithdrawn(line, (id) => isWithdrawn("world_model", cycles.find((cycle) => cycle.id === id)));
  const keys = (field) => [...new Set(cycles.flatMap((cycle) => Object.keys(cycle[field] ?? {})))];

  const sides = ["real", "imagined", "baseline"].filter((side) => keys(`${side}_return`).length);
  const real = status.has_reference;
  const variants = Object.keys(status.variants ?? {}).length > 0 && status.variants;
  const teams = [...new Set(sides.flatMap((side) => keys(`${side}_return`)))];
  const colourOf = (side, team) => (side === "baseline" ? COLOURS.length - 1 - team : team + (side === "imagined" && teams.length === 1));
  const returns = teams.flatMap((team, index) => sides.map((side) =>
    series(team === "all" ? side : `${team}, ${side}`, (cycle) => cycle[`${side}_return`]?.[team],
      { colour: COLOURS[colourOf(side, index) % COLOURS.length], dashed: side === "imagined" })));
  const limits = [...new Set(cycles.map((cycle) => cycle.episode_limit).filter(Boolean))].sort((a, b) => a - b);
  const over = limits.length ? `, over at most ${[...new Set([limits[0], limits.at(-1)])].map((limit) => number(limit)).join(" to ")} steps` : "";
  const fields = keys("infos");
  const field = fields.includes(query.get("info")) ? query.get("info") : fields[0];
  let spent = 0;
  const searched = cycles.some((cycle) => cycle.adversary);
  const champions = Object.entries(status.champions).map(([name, version]) =>
    [" ", link(pageOf(name, version), `${name}@v${version}`)]);
  const steps = status.real_steps;
  const waiting = status.imported.waiting_steps ? `, of which ${number(status.imported.waiting_steps)} wait for a cycle` : "";

  return [
    h("h1", {}, status.world),
    verdictCard(status.trust),
    faint(real ? `${number(steps.budgeted)} of ${number(steps.budget)} real steps spent. ` : "There is no reference. ",
      status.imported.steps > 0 && `${number(status.imported.steps)} steps imported${waiting}. `,
      "Champions:", champions.length ? champions : " none yet."),
    status.base?.skipped && faint(status.base.skipped),
    status.test?.real_return && faint(`On ${number(status.test.episodes)} test episodes, agents@v${status.test.agents} got a return of ${byTeam(status.test.real_return)}.`, failedShare(status.test)),
    status.stall && h("p", { class: "notice unsure" }, withCode([status.stall.finding, status.stall.cause, status.stall.advice].join(" "))),
    variants && variantTable(variants),
    h("div", { class: "grid" },
      !real && returns.length > 0 && chart("Imagined return", returns, faint("Per agent, in the learned world. Nothing has confirmed it."), { fromZero: false }),
      real && chart("Imagined and real return", returns, faint(`Per agent${over}. Imagined far above real means that the agents exploit the model.`,
        cycles.some((cycle) => !cycle.real_return) && " A cycle that played no whole episode has no real return."), { fromZero: false }),
      chart("Model error", [...ofModels(series("this cycle's model", (cycle) => cycle.model_error)), series("base model", (cycle) => cycle.base_error, { colour: COLOURS[1] })],
        faint("After 10 open-loop steps.", real && " Validation episodes grow harder as the agents improve."), { mayBeLog: true }),
      chart("Miss rate", ofModels(series("miss rate", (cycle) => cycle.miss_rate)),
        faint("The share of 10-step windows that end with some entity wrong.")),
      variants && variantCharts(variants, cycles, chart),
      cycles.some((cycle) => cycle.rating) && chart("League rating", [series("rating", (cycle) => cycle.rating)],
        faint("Elo of each cycle's agents, from imagined matches."), { fromZero: false }),
      searched && chart("The adversary's share of mining, %", [series("share", (cycle) => percent(cycle.adversary?.share))]),
      searched && chart("Failures in 1,000 real steps",
        [series("adversary", (cycle) => cycle.adversary?.yield), series("screens", (cycle) => cycle.adversary?.screens_yield)],
        cycles.at(-1).adversary?.thrashing && faint("The adversary is thrashing. Raise adversary.kl_weight.")),
      real && chart("Real steps spent", [series("real steps", (cycle) => (spent += cycle.real_steps))]),
      field && chart("Info field, per episode", [series(field, (cycle) => cycle.infos?.[field])],
        select("Field", fields.map((name) => [name, name]), field, (info) => go({ info })))),
    card("Cycles", longTable(["Cycle", ...(real ? ["Real steps", "Real return"] : []), "Model error", "Failures", ...(searched ? ["Adversary's share", "Its yield"] : []), "World model", "Agents"],
      cycles.toReversed().map((cycle) => row(cycle, cycles, status, searched))),
      searched && faint("The yield is failures in 1,000 of the adversary's real steps.")),
  ];
}

// The first verdict after a change takes seconds, so the rest of the page doesn't wait for it.
function verdictCard(saved) {
  const place = card(null, faint("Working out how far the learned world can be trusted…"));
  const show = ({ verdict, headline, reasons }) =>
    place.replaceChildren(h("h2", {}, badge(verdict), " ", headline), h("ul", {}, reasons.map((reason) => h("li", {}, withCode(reason)))));
  if (saved) show(saved);
  else get("trust").then(show, (error) => place.replaceChildren(faint(`There is no verdict. ${error.message}`)));
  return place;
}

const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
const percent = (share) => (share == null ? null : Math.round(100 * share));

function row(cycle, cycles, { has_reference: real, champions, withdrawn }, searched) {
  const outcome = (name) => {
    const version = cycle.versions[name];
    if (!version) return badge(cycle.state === "complete" ? "skipped" : "unfinished");
    return [link(`models/${name}/${version}`, `v${version}`), " ", badge(withdrawn[name].includes(version) ? "withdrawn" : cycle.promotion[name] ?? "unfinished"), version === champions[name] && badge("champion")];
  };
  const failures = cycle.failures ? link(`failures?cycle=${cycle.id}`, number(cycle.failures)) : number(cycle.failures);
  const share = percent(cycle.adversary?.share);
  const adversary = searched ? [share == null ? "–" : `${share}%`, number(cycle.adversary?.yield)] : [];
  return [cycle.id || "base", ...(real ? [number(cycle.real_steps), realReturn(cycle, cycles)] : []), number(cycle.model_error), failures, ...adversary, outcome("world_model"), outcome("agents")];
}
