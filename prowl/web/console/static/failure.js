// One failure: the reference beside the prediction, and what to do about it.

import { download, get, go, refresh, submit } from "./api.js";
import { action, badge, card, faint, h, notice, number, select, table } from "./dom.js";
import { draftBox } from "./drafts.js";
import { statusOf } from "./failures.js";
import { player } from "./player.js";

const ENDINGS_SHOWN = 4;

export async function failurePage(query, episode) {
  const replay = await get(`failures/${episode}?${query}`);
  const { case: failure, diagnosis, version } = replay;
  const remark = (option) => (option === replay.found_in ? ", which failed" : replay.withdrawn.includes(option) ? ", withdrawn" : "");
  const versions = replay.versions.map((option) => [option, `world_model@v${option}${remark(option)}`]);
  const solved = diagnosis.regret <= failure.threshold && !replay.faults_remain;
  const pictured = Boolean(replay.scene.position || replay.frames);
  const verdict = [
    h("div", { class: "row" },
      select("Prediction by", versions, version, (chosen) => go({ version: chosen, step: document.querySelector(".scrubber").value })),
      h("span", {}, badge(`${solved ? "fixed" : "failed"} in v${version}`), `Regret ${number(diagnosis.regret)}, against a threshold of ${number(failure.threshold)}.`)),
    version !== replay.found_in && filedFaults(replay),
    wrongEndings(replay),
    replay.overpaid != null && exploit(replay),
    !replay.versions.includes(replay.found_in) && faint(`The version that failed, world_model@v${replay.found_in}, has been pruned.`),
  ];
  const playing = [
    pictured && replay.diverged && firstFault(replay),
    player(replay, "Prediction", query.get("step")),
    faint(`The prediction restarts from the real state every ${replay.horizon} steps, and gets the real actions.`,
      replay.unaided && " Wherever the model's error is put down to chance, it takes the real value too. The traces also show the model's own prediction, which is what exports hold."),
  ];
  const details = h("div", { class: "halves" },
    card(replay.diverged ? `Where v${version} first goes wrong` : "Nothing passes the tolerance. The largest error:",
      faults(replay),
      exports(episode, version)),
    marks(failure));
  return [
    h("h1", {}, `Episode ${episode}: ${failure.kind}`),
    faint(statusOf(failure), ` Found in cycle ${failure.cycle} ${diagnosis.recording ? `in recording ${diagnosis.recording}` : `by ${failure.finder}`}, with regret ${number(failure.regret)}.`,
      failure.scored_by > 0 && ` Its status is as world_model@v${failure.scored_by} last scored it.`),
    pictured ? [card(null, verdict, playing), details] : [card(null, verdict), details, card(null, playing)], // Traces would push the rest out of sight.
  ];
}

const shown = (value) => (typeof value === "number" ? number(value, 4) : value);

// What has become of each fault that the failure was found with. Only the first decides whether it is fixed.
function filedFaults({ filed_faults: [first, ...others] }) {
  const name = (fault) => `${fault.entity}'s ${fault.name || fault.property}`;
  const byOutcome = Object.entries(Object.groupBy(others, (fault) => fault.outcome));
  return h("p", {}, `The fault that it was filed under, ${name(first)}, `, h("strong", {}, first.outcome === "remains" ? "remains" : `is ${first.outcome}`), ".",
    byOutcome.map(([outcome, faults]) => ` ${outcome === "remains" ? "Still wrong" : `Also ${outcome}`} in that step: ${faults.map(name).join(", ")}.`));
}

function wrongEndings({ wrong_endings: endings }) {
  const sentence = ({ entity, step, mistake }) => (mistake === "missed"
    ? `${entity}'s episode ended at step ${step}, and the model missed the ending. `
    : `The model invented an ending for ${entity} at step ${step}. `);
  const more = endings.length - ENDINGS_SHOWN;
  return endings.length > 0 && h("p", { class: "notice bad" }, endings.slice(0, ENDINGS_SHOWN).map(sentence), more > 0 && `It has ${more} more wrong.`);
}

function exploit({ overpaid, returns, found_in: foundIn, version, missed_ending: missed }) {
  const paid = Object.entries(returns).map(([team, { real, predicted }]) => `${team === "all" ? "" : `${team} `}${number(predicted)}, against a real ${number(real)}`);
  return h("p", {}, `It is an exploit because v${foundIn} paid the same actions more than the reference did, by ${number(overpaid, 2)} standard deviations of real returns.`,
    missed && " That counts what the agents go on to earn after any ending that the model thought impossible.",
    ` Over the real steps, v${version} pays ${paid.join("; ")}.`);
}

// The pictures push the table of faults out of sight, so its first row is told above them.
function firstFault({ fault_values: [row] }) {
  return row && h("p", {}, `First wrong at step ${row.step}: ${row.entity}'s ${row.name} was `,
    h("strong", {}, shown(row.real)), ", and the model predicted ", h("strong", {}, shown(row.predicted)), ".");
}

function faults({ diagnosis, fault_values: rows }) {
  return [
    table(["Entity", "Property", diagnosis.recording ? "Recorded" : "Real", "Predicted", "Error", "Step"], rows.map((row) =>
      [row.entity, row.name, shown(row.real), shown(row.predicted), number(row.error), row.step])),
    faint("Errors are in standard deviations of the property. A wrong class or status counts as 1. As in an export, a reward has the step that it was earned from."),
  ];
}

function exports(episode, version) {
  const place = notice();
  const buttons = [["Parquet", "parquet"], ["CSV", "csv"], ["Animation", "gif"]].map(([label, suffix]) =>
    action(label, place, () => download(`failures/${episode}/export.${suffix}?version=${version}`, `failure-${episode}-v${version}.${suffix}`)));
  return [h("div", { class: "row" }, "Export:", buttons), place];
}

// A request holds only what this page changes, and the marks that it showed, so it can't erase someone else's work.
function marks({ episode, pinned, dismissed, note }) {
  const place = notice();
  const draft = draftBox(`note:${episode}`, note);
  const save = (label, changes, done, seenNote = draft.base) => action(label, place, () => {
    const body = { ...changes, ...(draft.edited() && { note: draft.element.value }), seen: { pinned, dismissed, note: seenNote } };
    return submit(`failures/${episode}/marks`, body, () => (draft.discard(), done));
  });
  return card("Mark this failure",
    faint("Promotion checks every pinned failure. Training leaves out dismissed ones."),
    draft.outdated && h("p", { class: "notice unsure" }, "Someone else has saved this note, which yours would replace: ", h("q", {}, note)),
    h("label", {}, "Note", draft.element),
    h("div", { class: "row" },
      pinned ? save("Unpin", { pinned: false }, "Unpinned.") : save("Pin", { pinned: true, dismissed: false }, "Pinned."),
      dismissed ? save("Restore", { dismissed: false }, "Restored.") : save("Dismiss", { dismissed: true, pinned: false }, "Dismissed."),
      draft.outdated
        ? [save("Replace theirs", {}, "Note saved.", note), action("Keep theirs", place, () => (draft.discard(), refresh("Your draft was discarded.")))]
        : save("Save note", {}, "Note saved.")),
    place);
}
