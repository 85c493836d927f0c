// How the experiment is going, by cycle.

import { get, go } from "./api.js";
import { lineChart } from "./charts.js";
import { COLOURS, badge, card, faint, h, link, number, select, table } from "./dom.js";
import { pageOf } from "./models.js";

export async function overviewPage(query) {
  const status = await get("overview");
  const cycles = [status.base, ...status.cycles].filter(Boolean);
  const series = (name, read, more) => ({ name, points: cycles.map((each) => [each.id, read(each)]), ...more });
  const chart = (title, lines, note, fromZero = true) =>
    card(title, lineChart(title, lines, { xName: "cycle (0 is the base)", fromZero }), note);
  const keys = (field) => [...new Set(cycles.flatMap((each) => Object.keys(each[field] ?? {})))];

  const sides = ["real", "imagined", "baseline"].filter((side) => keys(`${side}_return`).length);
  const real = status.has_reference;
  const returns = keys("imagined_return").flatMap((team, index) => sides.map((side) =>
    series(team === "all" ? side : `${team}, ${side}`, (each) => each[`${side}_return`]?.[team],
      { colour: COLOURS[(side === "baseline" ? COLOURS.length - 1 - index : index) % COLOURS.length], dashed: side === "imagined" })));
  const fields = keys("infos");
  const field = fields.includes(query.get("info")) ? query.get("info") : fields[0];
  let spent = 0;
  const champions = Object.entries(status.champions).map(([name, version]) =>
    [" ", link(pageOf(name, version), `${name}@v${version}`)]);
  const steps = status.real_steps;
  const waiting = status.imported.waiting_steps ? `, of which ${number(status.imported.waiting_steps)} wait for a cycle` : "";

  return [
    h("h1", {}, status.world),
    faint(real ? `${number(steps.budgeted)} of ${number(steps.budget)} real steps spent. ` : "There is no reference. ",
      status.imported.steps > 0 && `${number(status.imported.steps)} steps imported${waiting}. `,
      "Champions:", champions.length ? champions : " none yet."),
    status.base?.skipped && faint(status.base.skipped),
    h("div", { class: "grid" },
      chart("Model error", [series("this cycle's model", (each) => each.model_error), series("base model", (each) => each.base_error)],
        faint("After 10 open-loop steps.", real && " Validation episodes grow harder as the agents improve.")),
      chart("Miss rate", [series("miss rate", (each) => each.miss_rate)],
        faint("The share of 10-step windows that end with some entity wrong.")),
      !real && returns.length > 0 && chart("Imagined return", returns, faint("Per agent, in the learned world. Nothing has confirmed it."), false),
      real && chart("Imagined and real return", returns, faint("Per agent. Imagined far above real means that the agents exploit the model."), false),
      cycles.some((each) => each.rating) && chart("League rating", [series("rating", (each) => each.rating)],
        faint("Elo of each cycle's agents, from imagined matches."), false),
      cycles.some((each) => each.adversary) && chart("Failures in 1,000 real steps",
        [series("adversary", (each) => each.adversary?.yield), series("screens", (each) => each.adversary?.screens_yield)],
        cycles.at(-1).adversary?.thrashing && faint("The adversary is thrashing. Raise adversary.kl_weight.")),
      cycles.some((each) => each.quarantined) && chart("Quarantined starts", [series("starts", (each) => each.quarantined)],
        faint("The model mispredicts what followed them, so agents don't practise from them.")),
      real && chart("Real steps spent", [series("real steps", (each) => (spent += each.real_steps))]),
      field && chart("Info field, per episode", [series(field, (each) => each.infos[field])],
        select("Field", fields.map((each) => [each, each]), field, (info) => go({ info })))),
    card("Cycles", table(["Cycle", ...(real ? ["Real steps"] : []), "Model error", "Failures", "World model", "Agents"],
      cycles.toReversed().map((each) => row(each, real)))),
  ];
}

function row(cycle, real) {
  const outcome = (name) => {
    if (cycle.state !== "complete") return badge("unfinished");
    if (!cycle.versions[name]) return badge("skipped");
    return [link(`models/${name}/${cycle.versions[name]}`, `v${cycle.versions[name]}`), " ", badge(cycle.promotion[name])];
  };
  const failures = cycle.failures ? link(`failures?cycle=${cycle.id}`, number(cycle.failures)) : number(cycle.failures);
  return [cycle.id || "base", ...(real ? [number(cycle.real_steps)] : []), number(cycle.model_error), failures, outcome("world_model"), outcome("agents")];
}
