// Imagined situations that look wrong, where there is no reference to confirm them.

import { download, get } from "./api.js";
import { action, badge, card, faint, h, notice, number, table } from "./dom.js";

export async function suspectsCard(cycle) {
  const found = await get(`suspects${cycle ? `?cycle=${encodeURIComponent(cycle)}` : ""}`);
  if (!found.length) return null;
  const place = notice();
  const button = (label, suffix) =>
    action(label, place, () => download(`suspects/export.${suffix}?cycle=${found[0].cycle}`, `suspects-${found[0].cycle}.${suffix}`));
  return card(`Worth recording next, from cycle ${found[0].cycle}`,
    faint("The agents' imagined play from these recorded states looks wrong. They aren't failures: nothing has confirmed them."),
    table(["Suspect", "Status", "Screen", "Score", "Recording", "From step"], found.map((suspect) =>
      [suspect.suspect, badge(suspect.status), suspect.screen, number(suspect.score), suspect.recording || suspect.from_episode, suspect.from_step])),
    h("div", { class: "row" }, "Export:", button("Parquet", "parquet"), button("CSV", "csv")), place);
}
