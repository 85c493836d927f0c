// Every version, and the promotion log.

import { get } from "./api.js";
import { badge, card, faint, h, link, table } from "./dom.js";

export const NAMES = { world_model: "World model", agents: "Agents", renderer: "Renderer" };
export const pageOf = (name, version) => `${name.startsWith("compiled:") ? name.replace(":", "/") : `models/${name}`}/${version}`;
export const versionLink = (name, version) => (version ? link(pageOf(name, version), `v${version}`) : "–");
export const labels = (version) => [...version.aliases, ...["failed", "flagged", "withdrawn", "pruned"].filter((each) => version[each])].map(badge);

export function logTable(entries) {
  return table(["When", "Model", "Change", "By", "Reason"], entries.map((each) => [
    new Date(each.time).toLocaleString(), each.name,
    [`${each.action}: `, each.previous && [versionLink(each.name, each.previous), " → "], versionLink(each.name, each.version)],
    each.actor, each.reason,
  ]));
}

export async function modelsPage() {
  const { versions, log, mode } = await get("models");
  const title = h("h1", {}, "Models");
  if (!versions.length) return [title, card(null, "No model has been trained yet.")];
  const lists = Object.entries(NAMES).filter(([name]) => versions.some((each) => each.name === name)).map(([name, heading]) => card(heading, table(
    ["Version", "Cycle", "Parent", "Rules", "Labels"],
    versions.filter((each) => each.name === name).toReversed().map((each) => [
      link(`models/${name}/${each.version}`, `${name}@v${each.version}`), each.cycle || "base",
      versionLink(name, each.parent), each.parent && each.verdict && badge(each.verdict), labels(each),
    ]))));
  const compiled = versions.filter((each) => each.name.startsWith("compiled:")).toReversed();
  if (compiled.length) {
    lists.push(card("Compiled worlds", table(["Version", "Labels"],
      compiled.map((each) => [link(pageOf(each.name, each.version), `${each.name}@v${each.version}`), labels(each)]))));
  }
  const how = mode === "manual" ? "Candidates wait for a person." : "Candidates that pass the rules are promoted automatically.";
  return [title, faint(`${how} Open a version to compare, promote or roll back.`), h("div", { class: "halves" }, lists), card("Promotion log", logTable(log))];
}
