// The overview's figures for each of a simulator's variants.

import { COLOURS, card, faint, number, table } from "./dom.js";
import { byTeam } from "./models.js";

// `chart` draws a card, as it does for the rest of the overview.
export function variantCharts(variants, cycles, chart) {
  const lines = (read) => Object.keys(variants).map((name, index) => ({
    name, points: cycles.map((cycle) => [cycle.id, read(cycle.by_variant?.[name] ?? {})]),
    colour: COLOURS[index % COLOURS.length], dashed: Math.floor(index / COLOURS.length) % 2 === 1,
  }));
  const played = cycles.flatMap((cycle) => Object.values(cycle.by_variant ?? {}));
  const teams = [...new Set(played.flatMap((own) => Object.keys(own.real_return ?? {})))];
  return [
    teams.map((team) => chart(`Real return by variant${team === "all" ? "" : `, ${team}`}`, lines((own) => own.real_return?.[team]),
      faint("A short cycle doesn't play every variant."), { fromZero: false })),
    chart("Model error by variant", lines((own) => own.error), faint("On each variant's validation episodes."), { mayBeLog: true }),
    played.some((own) => own.mining_steps) &&
      chart("Mining steps by variant", lines((own) => own.mining_steps), faint("A variant with more regret gets more.")),
  ];
}

export function variantTable(variants) {
  const rows = Object.entries(variants).map(([name, own]) => [
    name, ...[own.mining_steps, own.failures, own.regret, own.test?.episodes, own.test?.error].map((figure) => number(figure)),
    byTeam(own.test?.real_return),
  ]);
  return card("Variants", table(["Variant", "Mining steps", "Failures", "Latest regret", "Test episodes", "Test error", "Test return"], rows));
}
