// One version: how it stands against the champion, its lineage and curves, and its games.

import { address, get, go, submit } from "./api.js";
import { lineChart } from "./charts.js";
import { action, badge, card, confirmed, facts, faint, h, link, longTable, notice, number, select, table } from "./dom.js";
import { draftBox } from "./drafts.js";
import { labels, logTable, versionLink } from "./models.js";
import { player } from "./player.js";

const CURVES = { return: "Imagined return", policy_loss: "Policy loss", vf_loss: "Value loss", entropy: "Entropy", mean_kl_loss: "KL divergence" };

export async function versionPage(query, name, which) {
  // Episodes need the weights of the agents and of their world, and the rest of the page doesn't.
  const episodes = name === "agents" && watch(query, which).catch((error) => card("Episodes", faint(error.message)));
  const [version, games] = await Promise.all([get(`models/${name}/${which}`), name === "renderer" ? worstFrames(which) : episodes]);
  const { league } = version.metrics;
  return [
    h("h1", {}, `${name}@v${version.version} `, labels(version)),
    h("div", { class: "halves" }, standing(version), card("Lineage", lineage(version))),
    games,
    h("div", { class: "grid" },
      curves(version.metrics),
      league?.length > 0 && card("Against the league", longTable(["Member", "Rating", "Imagined matches won"],
        league.map((member) => [versionLink(name, member.version), number(Math.round(member.rating)), `${Math.round(100 * member.win_share)}%`])))),
    version.log.length > 0 && card("Promotion log", logTable(version.log)),
  ];
}

function standing(version) {
  if (version.pruned) return card("Pruned", faint("Its weights were removed by prowl gc, so it can't be loaded or promoted."));
  return version.comparison ? candidate(version) : champion(version);
}

// What each rule counts as one sample. An agents' rule may draw on more episodes than the version's page lists.
const WINDOWS = "windows of 10 validation steps";
const SAMPLES = {
  better_overall: WINDOWS, keeps_captures: WINDOWS, beats_no_change: WINDOWS, keeps_pinned: "pinned failures",
  beats_champion: "episodes or pairs, of all the versions compared",
};

function rules(findings, favoured = "this version") {
  return [
    table(["Rule", "Verdict", "Gain", "Interval", "Samples"], findings.map(({ rule, verdict, gain, low, high, pairs }) =>
      [rule, badge(verdict), number(gain), low == null ? "–" : `${number(low)} to ${number(high)}`, [number(pairs), " ", h("span", { class: "faint" }, SAMPLES[rule])]])),
    findings.filter((finding) => finding.episodes?.length).map(({ rule, episodes }) =>
      h("p", {}, `${rule} failed on `, episodes.map((episode, index) => [index ? ", " : "", link(`failures/${episode}`, `episode ${episode}`)]), ".")),
    faint(`A positive gain favours ${favoured}.`),
  ];
}

// A reason box with buttons. Each request names the champion that this page showed, so a race is noticed.
function decide(version, label, buttons) {
  const place = notice();
  const reason = draftBox(`reason:${version.name}@v${version.version}`);
  const made = buttons.map(({ text, path, force = false, ask }, index) => action(text, place, async () => {
    if (force && !reason.element.value.trim()) throw new Error("Overriding the rules needs a reason.");
    if (ask && !(await ask())) return;
    await submit(`models/${version.name}/${path}`, { seen_champion: version.champion, reason: reason.element.value, force }, (entry) => {
      reason.discard();
      return `${entry.name}@v${entry.version} is the champion, in place of v${entry.previous}.`;
    });
  }, { class: !index && !force && !ask && "primary" }));
  return [h("label", {}, label, reason.element), h("div", { class: "row" }, made), place];
}

function evidence({ name, judgements, comparison: { findings, reverse }, has_reference, champion }) {
  if (findings.length) return rules(findings);
  const cost = has_reference ? "in the reference, which costs real steps" : "in imagination";
  const earlier = judgements.findLast((judgement) => judgement.against);
  if (!reverse) {
    return [
      faint(`These two haven't met. Promoting first plays them ${cost}.`),
      earlier && [faint("It was judged against an earlier champion, ", versionLink(name, earlier.against), ":"), rules(earlier.findings)],
    ];
  }
  return [
    faint(`The champion, v${champion}, has played this version as its challenger, with these results:`),
    rules(reverse.findings, "the champion"),
    faint(`Promoting plays them again with this version as the challenger, ${cost}.`),
  ];
}

function candidate(version) {
  const { verdict, findings } = version.comparison;
  const promote = { text: "Promote", path: `${version.version}/promote` };
  const override = { ...promote, text: "Override the rules and promote", force: true };
  const passes = verdict === "passed" && !version.withdrawn;
  const buttons = passes ? [promote] : findings.length || version.withdrawn ? [override] : [promote, override];
  return card(["Against the champion, ", versionLink(version.name, version.champion), " ", findings.length > 0 && badge(verdict)],
    evidence(version),
    version.withdrawn && faint("This version was withdrawn by a rollback."),
    decide(version, passes ? "Reason (optional)" : "Reason (needed to override)", buttons));
}

function champion(version) {
  const { name, restores } = version;
  const judged = version.judgements.at(-1);
  const ask = () => confirmed(`Roll back to ${name}@v${restores}?`,
    `v${version.version} is withdrawn, and v${restores} becomes the champion again. Training goes on from v${restores}.`, `Restore v${restores}`);
  return card("This is the champion",
    judged && [faint("As judged against ", judged.against ? versionLink(name, judged.against) : "a trivial baseline", ":"), rules(judged.findings)],
    version.flagged && faint("The first version becomes the champion whatever its verdict. It is flagged because it wasn't shown to beat that baseline."),
    restores ? decide(version, "Reason (optional)", [{ text: `Roll back to v${restores}`, path: "rollback", ask }]) : faint("There is no earlier champion to roll back to."));
}

function lineage({ name, cycle, digest, lineage, metrics }) {
  const dagster = document.querySelector("#dagster");
  const run = lineage.dagster_run?.slice(0, 8) ?? "–";
  const sets = lineage.failure_sets?.map((set) => [link(`failures?cycle=${set}`, set), " "]);
  return facts([
    ["Cycle", cycle || "base"],
    ["Parent", versionLink(name, lineage.parent)],
    ...(lineage.forked_from ? [["Forked from", lineage.forked_from]] : []),
    ...(sets ? [["Failure sets", sets.length ? sets : "none"]] : []),
    ...(lineage.world_model ? [["Trained in", ["world_model ", versionLink("world_model", lineage.world_model)]]] : []),
    ...[["error", "10-step error"], ["miss_rate", "Miss rate"], ["rating", "League rating"], ["imagined_steps", "Imagined steps"],
      ["psnr_db", "PSNR, dB"], ["entity_psnr_db", "On entities, dB"], ["changed_psnr_db", "On changing pixels, dB"]]
      .filter(([key]) => key in metrics).map(([key, text]) => [text, number(metrics[key])]),
    ["Dagster run", dagster.hidden || !lineage.dagster_run ? run : h("a", { href: `${dagster.href}runs/${lineage.dagster_run}` }, run)],
    ["Weights", h("code", {}, digest.slice(0, 16))],
    ["Settings", h("details", {}, h("summary", {}, lineage.config.preset), h("pre", {}, JSON.stringify(lineage.config, null, 1)))],
  ]);
}

function curves({ losses, curves }) {
  const line = (name, values = []) => ({ name, points: values.map((value, index) => [index + 1, value]) });
  if (losses) return card("Training loss", lineChart("Training loss", [line("loss", losses)], { xName: "gradient steps, in fifties", fromZero: true, mayBeLog: true }));
  const measured = ([key]) => Object.values(curves ?? {}).some((byName) => byName[key]?.some((value) => value != null));
  return Object.entries(CURVES).filter(measured).map(([key, title]) =>
    card(title, lineChart(title, Object.entries(curves).map(([kind, byName]) => line(kind, byName[key])), { xName: "training iteration" })));
}

async function worstFrames(which) {
  const frames = (await get(`renderer/${which}/worst-frames`)).map((frame) => {
    const caption = `Episode ${frame.episode}, step ${frame.step}${frame.viewer == null ? "" : `, seen by ${frame.viewer}`}: ${number(frame.psnr_db)} dB`;
    return h("figure", {}, h("figcaption", {}, caption), h("img", { src: frame.picture, alt: caption }));
  });
  return frames.length > 0 && card("Worst frames", faint("Drawn by the reference on the left, and generated on the right. The next version trains on these again."),
    h("div", { class: "frames" }, frames));
}

async function watch(query, which) {
  const { teams, rows } = await get(`agents/${which}/episodes`);
  if (!rows.length) return card("Episodes", "This version has played no whole episode in the reference.");
  const team = teams.includes(query.get("team")) ? query.get("team") : teams[0];
  const side = query.get("by") === "imagined" ? "imagined" : "real";
  const sorted = rows.toSorted((a, b) => a[side][team] - b[side][team]);
  const chosen = rows.find((row) => String(row.id) === query.get("episode")) ?? sorted[0];
  const fields = [...new Set(rows.flatMap((row) => Object.keys(row.infos)))].slice(0, 6);
  const listed = longTable(["Episode", "Steps", "Real return", "Imagined steps", "Imagined return", ...fields], sorted.map((row) => [
    row === chosen ? h("strong", {}, row.id) : h("a", { href: address({ episode: row.id }) }, row.id),
    row.steps, number(row.real[team]), row.imagined_steps, number(row.imagined[team]), ...fields.map((field) => number(row.infos[field])),
  ]));
  return card(`Episode ${chosen.id}, and an imagined one from the same start`,
    player(await get(`agents/${which}/episodes/${chosen.id}`), "Imagined"),
    h("div", { class: "row" },
      select("Worst first by", [["real", "real return"], ["imagined", "imagined return"]], side, (by) => go({ by, episode: null })),
      teams.length > 1 && select("Of team", teams.map((name) => [name, name]), team, (name) => go({ team: name, episode: null }))),
    listed);
}
