// One failure: the reference beside the prediction, and what to do about it.

import { download, get, go, post, refresh } from "./api.js";
import { action, badge, card, faint, h, notice, number, select, table } from "./dom.js";
import { statusOf } from "./failures.js";
import { player } from "./player.js";

export async function failurePage(query, episode) {
  const replay = await get(`failures/${episode}?${query}`);
  const { case: failure, diagnosis, version } = replay;
  const versions = replay.versions.map((each, index) => [each, `world_model@v${each}${index ? "" : ", which failed"}`]);
  const solved = diagnosis.regret <= failure.threshold;
  return [
    h("h1", {}, `Episode ${episode}: ${failure.kind}`),
    faint(statusOf(failure), ` Found in cycle ${failure.cycle} ${diagnosis.recording ? `in recording ${diagnosis.recording}` : `by ${failure.finder}`}, with regret ${number(failure.regret)}.`),
    card(null,
      h("div", { class: "row" },
        select("Prediction by", versions, version, (chosen) => go({ version: chosen })),
        h("span", {}, badge(solved ? "fixed" : "failed"), `Regret ${number(diagnosis.regret)}, against a threshold of ${number(failure.threshold)}.`)),
      player(replay, "Prediction"),
      faint(`The prediction restarts from the real state every ${replay.horizon} steps, and gets the real actions.`)),
    h("div", { class: "halves" },
      card(replay.diverged ? `At fault in step ${diagnosis.diverged_at}` : "Nothing passes the tolerance. The largest error:",
        table(["Entity", "Property", "Error, in deviations"], diagnosis.faults.map((each) => [each.entity, each.property, number(each.error)])),
        exports(episode, version)),
      marks(failure)),
  ];
}

function exports(episode, version) {
  const place = notice();
  const buttons = [["Parquet", "parquet"], ["CSV", "csv"], ["Animation", "gif"]].map(([label, suffix]) =>
    action(label, place, () => download(`failures/${episode}/export.${suffix}?version=${version}`, `failure-${episode}.${suffix}`)));
  return [h("div", { class: "row" }, "Export:", buttons), place];
}

function marks({ episode, pinned, dismissed, note }) {
  const place = notice();
  const text = h("textarea", { rows: 2, maxlength: 2000 }, note);
  const save = (label, changes, done) => action(label, place, async () => {
    await post(`failures/${episode}/marks`, { pinned, dismissed, note: text.value, ...changes });
    refresh(done);
  });
  return card("Mark this failure",
    faint("Promotion checks every pinned failure. Training leaves out dismissed ones."),
    h("label", {}, "Note", text),
    h("div", { class: "row" },
      pinned ? save("Unpin", { pinned: false }, "Unpinned.") : save("Pin", { pinned: true, dismissed: false }, "Pinned."),
      dismissed ? save("Restore", { dismissed: false }, "Restored.") : save("Dismiss", { dismissed: true, pinned: false }, "Dismissed."),
      save("Save note", {}, "Note saved.")),
    place);
}
