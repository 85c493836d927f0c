// Shows a failure's real frames beside those of its prediction. They are fetched a stretch at a time.

import { get } from "./api.js";
import { faint, h } from "./dom.js";

export function film({ frames, case: failure, version }, realName) {
  const titles = frames.recorded ? [`${realName}: its own frames`, "Prediction"] : [`${realName}: generated from its states`, "Prediction"];
  const images = titles.map((alt) => h("img", { alt, width: frames.columns, height: frames.rows }));
  const about = `The prediction is drawn by renderer@v${frames.renderer}${frames.recorded ? `, from one real frame in every ${frames.stretch}.` : ". This episode has no recorded frames."}`;
  const note = faint();
  const stretches = new Map();
  let wanted;

  async function follow(step) {
    const first = frames.stretch * Math.floor(Math.max(0, step - 1) / frames.stretch);
    wanted = step;
    if (!stretches.has(first)) {
      note.textContent = "Drawing the frames…";
      stretches.set(first, get(`failures/${failure.episode}/frames?version=${version}&first=${first}`));
    }
    try {
      const { real, predicted } = await stretches.get(first);
      if (wanted !== step) return;
      [images[0].src, images[1].src, note.textContent] = [real[step - first], predicted[step - first], about];
    } catch (error) {
      stretches.delete(first);
      note.textContent = `The frames can't be shown. ${error.message}`;
    }
  }
  const figures = images.map((image, side) => h("figure", {}, h("figcaption", {}, titles[side]), image));
  return { follow, element: [h("div", { class: "film" }, figures), note] };
}
