// Every version, and the promotion log.

import { get } from "./api.js";
import { badge, card, faint, h, link, longTable, number } from "./dom.js";

export const NAMES = { world_model: "World model", agents: "Agents", renderer: "Renderer" };
export const pageOf = (name, version) => `${name.startsWith("compiled:") ? name.replace(":", "/") : `models/${name}`}/${version}`;
export const versionLink = (name, version) => (version ? link(pageOf(name, version), `v${version}`) : "–");
export const labels = (version) => [...version.aliases, ...["failed", "flagged", "withdrawn", "pruned"].filter((label) => version[label])].map(badge);
export const byTeam = (returns) => Object.entries(returns ?? { all: null }).map(([team, value]) => `${team === "all" ? "" : `${team} `}${number(value)}`).join(", ");

export const failedShare = (played) =>
  played?.failed_share > 0 && h("span", { class: "faint" }, ` (the simulator failed in ${number(100 * played.failed_share, 2)}% of episodes)`);

// Returns over different numbers of steps can't be compared, so each one that was cut shorter than the rest says so.
export function realReturn(cycle, cycles) {
  const shorter = cycle?.real_return && cycle.episode_limit && cycles.some((other) => other?.episode_limit > cycle.episode_limit);
  return [byTeam(cycle?.real_return), shorter ? h("span", { class: "faint" }, ` in ${number(cycle.episode_limit)} steps`) : null, failedShare(cycle)];
}

export function logTable(entries) {
  return longTable(["When", "Model", "Change", "By", "Reason"], entries.map((entry) => [
    new Date(entry.time).toLocaleString(), entry.name,
    [`${entry.action}: `, entry.previous && [versionLink(entry.name, entry.previous), " → "], versionLink(entry.name, entry.version)],
    entry.actor, entry.reason,
  ]));
}

export async function modelsPage() {
  const [{ versions, log, mode }, status] = await Promise.all([get("models"), get("overview")]);
  const cycles = [status.base, ...status.cycles];
  const cycleOf = new Map(cycles.map((cycle) => [cycle?.versions.agents, cycle]));
  const played = (name) => name === "agents" && status.has_reference;
  const title = h("h1", {}, "Models");
  if (!versions.length) return [title, card(null, "No model has been trained yet.")];
  const lists = Object.entries(NAMES).filter(([name]) => versions.some((version) => version.name === name)).map(([name, heading]) => card(heading, longTable(
    ["Version", "Labels", "Rules", ...(played(name) ? ["Real return"] : []), "Cycle", "Parent"],
    versions.filter((version) => version.name === name).toReversed().map((version) => [
      link(`models/${name}/${version.version}`, `${name}@v${version.version}`), labels(version),
      version.parent && version.verdict && badge(version.verdict), ...(played(name) ? [realReturn(cycleOf.get(version.version), cycles)] : []),
      version.cycle || "base", versionLink(name, version.parent),
    ]))));
  const compiled = versions.filter((version) => version.name.startsWith("compiled:")).toReversed();
  if (compiled.length) {
    lists.push(card("Compiled worlds", longTable(["Version", "Labels"],
      compiled.map((version) => [link(pageOf(version.name, version.version), `${version.name}@v${version.version}`), labels(version)]))));
  }
  const how = mode === "manual" ? "Candidates wait for a person." : "Candidates that pass the rules are promoted automatically.";
  return [title, faint(`${how} Open a version to compare, promote or roll back.`), h("div", { class: "halves" }, lists), card("Promotion log", logTable(log))];
}
