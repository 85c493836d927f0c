// A version of a compiled world: what was specified, what was written, and how it was repaired.

import { address, get } from "./api.js";
import { badge, card, facts, faint, h, number, table } from "./dom.js";
import { labels } from "./models.js";

const code = (text) => h("pre", { class: "code", tabindex: 0 }, text);
const list = (items) => (items.length ? h("ul", {}, items.map((item) => h("li", {}, item))) : "none");
const verdict = (passed) => badge(passed ? "passed" : "failed");
const share = (value) => (value == null ? "–" : `${Math.round(100 * value)}%`);
const words = (name) => name.replaceAll("_", " ");

export async function compiledPage(query, name, which) {
  const version = await get(`models/compiled:${name}/${which}`);
  const asked = Number(query.get("candidate")) - 1;
  const index = version.trail[asked] ? asked : version.best;
  const shown = version.trail[index];
  return [
    h("h1", {}, `${version.name}@v${version.version} `, labels(version)),
    faint(version.written_by ? `Written by ${version.written_by}, in ${number(version.tokens)} tokens. ` : `Checked from ${version.lineage.file}. `,
      version.trains_here && ["Train on it with ", h("code", {}, `world.name=${version.name}`), "."],
      !version.passed && "It failed its checks, so it can't be a reference."),
    version.notes.map((note) => faint(note)),
    version.specification && specification(version),
    card("Repair trail", trail(version, index)),
    version.grounding && grounding(version.grounding),
    h("div", { class: "halves" },
      card(`Source of candidate ${index + 1}`, code(shown.source)),
      card("Its checks", h("p", {}, Object.entries(shown.checks).map(([check, result]) => [badge(`${result} · ${words(check)}`), " "])),
        shown.problems.length ? list(shown.problems.map((problem) => [h("strong", {}, `${words(problem.check)}, in ${problem.function}: `), problem.message])) : faint("Nothing was reported."))),
    Object.keys(shown.tests).length > 0 && card("Unit tests",
      h("p", {}, Object.entries(shown.tests).map(([test, passed]) => [badge(`${passed ? "passed" : "failed"} · ${test}`), " "])),
      version.tests && h("details", {}, h("summary", {}, "Their source"), code(version.tests))),
  ];
}

function specification({ description, documents, specification: spec }) {
  const entity = ({ name, properties, actions }) =>
    `${name}: ${properties.map((one) => `${one.name} from ${one.low} to ${one.high}`).join(", ")}${actions.length ? `. It can ${actions.join(", ")}` : ""}`;
  return card("Specification", facts([
    ["Description", description],
    ...(documents.length ? [["Documents", documents.join(", ")]] : []),
    ["Entities", spec.entities ? list(spec.entities.map(entity)) : "As the source declares them"],
    ["Start", spec.start], ["Rules", list(spec.rules)], ["Rewards", spec.rewards],
    ["Ends", spec.ends || "Only at the time limit"], ["Assumptions", list(spec.assumptions)],
  ]));
}

function trail(version, shown) {
  return table(["Candidate", "Wrote", "Fixed checks", "Unit tests", "Reports", "Recorded steps right", "Result"], version.trail.map((candidate, index) => {
    const count = (results) => (results.length ? `${results.filter(Boolean).length} of ${results.length}` : "–");
    return [
      [index === shown ? h("strong", {}, index + 1) : h("a", { href: address({ candidate: index + 1 }) }, index + 1), " ", index === version.best && badge("kept")],
      candidate.rewrote.join(", ") || "–", count(Object.values(candidate.checks).map((result) => result === "passed")),
      count(Object.values(candidate.tests)), candidate.problems.length, share(candidate.accuracy), verdict(candidate.passed),
    ];
  }));
}

function grounding({ note, steps, held_out, program, neural }) {
  if (note) return card("Against the captures", faint(note));
  const row = (name, scores) => [name, share(scores.accuracy), share(scores.state_accuracy), share(scores.reward_accuracy), number(scores.error)];
  return card("Against the captures",
    table(["Predicted by", "Steps right", "States right", "Rewards right", "Error, in deviations"], [row("The program", program), ...(neural ? [row(neural.version, neural)] : [])]),
    faint(`One step ahead, on the same ${number(steps)} ${held_out ? "held-out" : "training"} steps.`));
}
