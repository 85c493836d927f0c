// One version: how it stands against the champion, its lineage and curves, and its games.

import { address, get, go, post, refresh } from "./api.js";
import { lineChart } from "./charts.js";
import { action, badge, card, facts, faint, h, link, notice, number, select, table } from "./dom.js";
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
      league?.length > 0 && card("Against the league", table(["Member", "Rating", "Imagined matches won"],
        league.map((each) => [versionLink(name, each.version), number(Math.round(each.rating)), `${Math.round(100 * each.win_share)}%`])))),
    version.log.length > 0 && card("Promotion log", logTable(version.log)),
  ];
}

function standing(version) {
  if (version.pruned) return card("Pruned", faint("Its weights were removed by prowl gc, so it can't be loaded or promoted."));
  return version.comparison ? candidate(version) : champion(version);
}

function rules(findings) {
  return [
    table(["Rule", "Gain", "Interval", "Pairs", "Verdict"], findings.map((each) =>
      [each.rule, number(each.gain), each.low == null ? "–" : `${number(each.low)} to ${number(each.high)}`, number(each.pairs), badge(each.verdict)])),
    faint("A positive gain favours this version."),
  ];
}

// A reason box with buttons. Each request names the champion that this page showed, so a race is noticed.
function decide(version, label, buttons) {
  const place = notice();
  const reason = h("textarea", { rows: 2, maxlength: 2000 });
  const made = buttons.map(([text, path, force], index) => action(text, place, async () => {
    if (force && !reason.value.trim()) throw new Error("Overriding the rules needs a reason.");
    const entry = await post(`models/${version.name}/${path}`, { seen_champion: version.champion, reason: reason.value, force });
    refresh(`${entry.name}@v${entry.version} is the champion, in place of v${entry.previous}.`);
  }, { class: !index && !force && "primary" }));
  return [h("label", {}, label, reason), h("div", { class: "row" }, made), place];
}

function candidate(version) {
  const { verdict, findings } = version.comparison;
  const promote = ["Promote", `${version.version}/promote`, false];
  const override = ["Override the rules and promote", `${version.version}/promote`, true];
  const passes = verdict === "passed" && !version.withdrawn;
  const buttons = passes ? [promote] : findings.length || version.withdrawn ? [override] : [promote, override];
  return card(["Against the champion, ", versionLink(version.name, version.champion), " ", badge(verdict)],
    findings.length ? rules(findings) : faint("These two haven't met in the reference. Promoting plays them first, which costs real steps."),
    version.withdrawn && faint("This version was withdrawn by a rollback."),
    decide(version, passes ? "Reason (optional)" : "Reason (needed to override)", buttons));
}

function champion(version) {
  const judged = version.judgements.at(-1);
  const hasEarlier = version.log.some((each) => each.version === version.version && each.action !== "rollback" && each.previous);
  return card("This is the champion",
    judged && [faint("As judged against ", judged.against ? versionLink(version.name, judged.against) : "a trivial baseline", ":"), rules(judged.findings)],
    hasEarlier ? decide(version, "Reason (optional)", [["Roll back", "rollback", false]]) : faint("There is no earlier champion to roll back to."));
}

function lineage({ name, cycle, digest, lineage, metrics }) {
  const dagster = document.querySelector("#dagster");
  const run = lineage.dagster_run?.slice(0, 8) ?? "–";
  const sets = lineage.failure_sets?.map((each) => [link(`failures?cycle=${each}`, each), " "]);
  return facts([
    ["Cycle", cycle || "base"],
    ["Parent", versionLink(name, lineage.parent)],
    ...(sets ? [["Failure sets", sets.length ? sets : "none"]] : []),
    ...(lineage.world_model ? [["Trained in", ["world_model ", versionLink("world_model", lineage.world_model)]]] : []),
    ...[["error", "10-step error"], ["miss_rate", "Miss rate"], ["rating", "League rating"], ["imagined_steps", "Imagined steps"],
      ["psnr_db", "PSNR, dB"], ["entity_psnr_db", "On entities, dB"]]
      .filter(([key]) => key in metrics).map(([key, text]) => [text, number(metrics[key])]),
    ["Dagster run", dagster.hidden || !lineage.dagster_run ? run : h("a", { href: `${dagster.href}runs/${lineage.dagster_run}` }, run)],
    ["Weights", h("code", {}, digest.slice(0, 16))],
    ["Settings", h("details", {}, h("summary", {}, lineage.config.preset), h("pre", {}, JSON.stringify(lineage.config, null, 1)))],
  ]);
}

function curves({ losses, curves }) {
  const line = (name, values = []) => ({ name, points: values.map((value, index) => [index + 1, value]) });
  if (losses) return card("Training loss", lineChart("Training loss", [line("loss", losses)], { xName: "gradient steps, in fifties", fromZero: true }));
  return Object.entries(CURVES).map(([key, title]) =>
    card(title, lineChart(title, Object.entries(curves).map(([kind, each]) => line(kind, each[key])), { xName: "PPO iteration" })));
}

async function worstFrames(which) {
  const frames = (await get(`renderer/${which}/worst-frames`)).map((each) => {
    const caption = `Episode ${each.episode}, step ${each.step}, seen by ${each.viewer}: ${number(each.psnr_db)} dB`;
    return h("figure", {}, h("figcaption", {}, caption), h("img", { src: each.picture, alt: caption }));
  });
  return card("Worst frames", faint("Drawn by the reference on the left, and generated on the right. The next version trains on these again."),
    h("div", { class: "frames" }, frames));
}

async function watch(query, which) {
  const { teams, rows } = await get(`agents/${which}/episodes`);
  if (!rows.length) return card("Episodes", "This version has played no real episode.");
  const team = teams.includes(query.get("team")) ? query.get("team") : teams[0];
  const side = query.get("by") === "imagined" ? "imagined" : "real";
  const sorted = rows.toSorted((a, b) => a[side][team] - b[side][team]);
  const chosen = rows.find((each) => String(each.id) === query.get("episode")) ?? sorted[0];
  const fields = [...new Set(rows.flatMap((each) => Object.keys(each.infos)))].slice(0, 6);
  const listed = table(["Episode", "Steps", "Real return", "Imagined return", ...fields], sorted.map((each) => [
    each === chosen ? h("strong", {}, each.id) : h("a", { href: address({ episode: each.id }) }, each.id),
    each.steps, number(each.real[team]), number(each.imagined[team]), ...fields.map((field) => number(each.infos[field])),
  ]));
  return card(`Episode ${chosen.id}, and an imagined one from the same start`,
    player(await get(`agents/${which}/episodes/${chosen.id}`), "Imagined"),
    h("div", { class: "row" },
      select("Worst first by", [["real", "real return"], ["imagined", "imagined return"]], side, (by) => go({ by, episode: null })),
      teams.length > 1 && select("Of team", teams.map((each) => [each, each]), team, (each) => go({ team: each, episode: null }))),
    listed);
}
