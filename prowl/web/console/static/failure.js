// One failure: the reference beside the prediction, and what to do about it.

import { download, get, go, submit } from "./api.js";
import { action, badge, card, faint, h, notice, number, select, table } from "./dom.js";
import { draftBox } from "./drafts.js";
import { statusOf } from "./failures.js";
import { player } from "./player.js";

export async function failurePage(query, episode) {
  const replay = await get(`failures/${episode}?${query}`);
  const { case: failure, diagnosis, version } = replay;
  const remark = (option) => (option === replay.found_in ? ", which failed" : replay.withdrawn.includes(option) ? ", withdrawn" : "");
  const versions = replay.versions.map((option) => [option, `world_model@v${option}${remark(option)}`]);
  const solved = diagnosis.regret <= failure.threshold && !replay.faults_remain;
  const pictured = Boolean(replay.scene.position || replay.frames);
  const cards = [
    card(null,
      h("div", { class: "row" },
        select("Prediction by", versions, version, (chosen) => go({ version: chosen })),
        h("span", {}, badge(solved ? "fixed" : "failed"), `Regret ${number(diagnosis.regret)}, against a threshold of ${number(failure.threshold)}.`,
          diagnosis.regret <= failure.threshold && !solved && " The fault that it was filed under remains.")),
      !replay.versions.includes(replay.found_in) && faint(`The version that failed, world_model@v${replay.found_in}, has been pruned.`),
      pictured && replay.diverged && firstFault(replay),
      player(replay, "Prediction"),
      faint(`The prediction restarts from the real state every ${replay.horizon} steps, and gets the real actions.`,
        replay.unaided && " Wherever the model's error is put down to chance, it takes the real value too. The traces also show it without that help.")),
    h("div", { class: "halves" },
      card(replay.diverged ? `At fault in step ${diagnosis.diverged_at}` : "Nothing passes the tolerance. The largest error:",
        faults(replay),
        exports(episode, version)),
      marks(failure)),
  ];
  return [
    h("h1", {}, `Episode ${episode}: ${failure.kind}`),
    faint(statusOf(failure), ` Found in cycle ${failure.cycle} ${diagnosis.recording ? `in recording ${diagnosis.recording}` : `by ${failure.finder}`}, with regret ${number(failure.regret)}.`),
    pictured ? cards : cards.toReversed(), // Without a picture, the traces would push the rest out of sight.
  ];
}

const shown = (value) => (typeof value === "number" ? number(value, 4) : value);

// The pictures push the table of faults out of sight, so its first row is told above them.
function firstFault({ diagnosis, fault_values: [row] }) {
  return row && h("p", {}, `First wrong in step ${diagnosis.diverged_at}: ${row.entity}'s ${row.name} was `,
    h("strong", {}, shown(row.real)), ", and the model predicted ", h("strong", {}, shown(row.predicted)), ".");
}

function faults({ diagnosis, fault_values: rows }) {
  return [
    table(["Entity", "Property", diagnosis.recording ? "Recorded" : "Real", "Predicted", "Error"], rows.map((row) =>
      [row.entity, row.name, shown(row.real), shown(row.predicted), number(row.error)])),
    faint("Errors are in standard deviations of the property. A wrong class or status counts as 1."),
  ];
}

function exports(episode, version) {
  const place = notice();
  const buttons = [["Parquet", "parquet"], ["CSV", "csv"], ["Animation", "gif"]].map(([label, suffix]) =>
    action(label, place, () => download(`failures/${episode}/export.${suffix}?version=${version}`, `failure-${episode}.${suffix}`)));
  return [h("div", { class: "row" }, "Export:", buttons), place];
}

// A request holds only what this page changes, and the marks that it showed, so it can't erase someone else's work.
function marks({ episode, pinned, dismissed, note }) {
  const place = notice();
  const draft = draftBox(`note:${episode}`, note);
  const save = (label, changes, done) => action(label, place, () => {
    const body = { ...changes, ...(draft.edited() && { note: draft.element.value }), seen: { pinned, dismissed, note } };
    return submit(`failures/${episode}/marks`, body, () => (draft.discard(), done));
  });
  return card("Mark this failure",
    faint("Promotion checks every pinned failure. Training leaves out dismissed ones."),
    draft.outdated && h("p", { class: "notice unsure" }, "Someone else has saved this note, which yours would replace: ", h("q", {}, note)),
    h("label", {}, "Note", draft.element),
    h("div", { class: "row" },
      pinned ? save("Unpin", { pinned: false }, "Unpinned.") : save("Pin", { pinned: true, dismissed: false }, "Pinned."),
      dismissed ? save("Restore", { dismissed: false }, "Restored.") : save("Dismiss", { dismissed: true, pinned: false }, "Dismissed."),
      save("Save note", {}, "Note saved.")),
    place);
}
