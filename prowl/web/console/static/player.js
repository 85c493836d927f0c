// Plays a real episode beside a predicted or imagined one, with a scrubber.

import { lineChart } from "./charts.js";
import { COLOURS, faint, h, legend, number, select } from "./dom.js";
import { film } from "./film.js";
import { stage } from "./stage.js";

const STEP_MS = 220;

// The left and right arrows move the page's scrubber from anywhere but a text box.
addEventListener("keydown", (event) => {
  const scrubber = document.querySelector("input.scrubber");
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!scrubber || !move || event.altKey || event.ctrlKey || event.metaKey || event.target.closest("textarea, input, dialog")) return;
  event.preventDefault();
  scrubber.valueAsNumber += move;
  scrubber.dispatchEvent(new Event("input"));
});

const realName = (diagnosis) => (diagnosis?.recording ? "Recording" : "Reference");

export function player(replay, otherName, firstStep) {
  const { scene, real, predicted, diagnosis } = replay;
  const last = Math.max(real.values.length, predicted.values.length) - 1;
  const divergence = replay.diverged ? replay.fault_values[0].step : 0;
  const marks = replay.diverged ? [[divergence, "diverges"]] : [];
  const followers = [];
  const scrubber = h("input", { class: "scrubber", type: "range", min: 0, max: last, "aria-label": "Step", oninput: () => seek(scrubber.valueAsNumber) });
  const readout = h("output", {});
  const play = h("button", { onclick: () => (timer ? pause() : start()) }, "Play");
  let timer = null;

  function seek(step) {
    scrubber.value = step;
    readout.textContent = `Step ${step} of ${last}`;
    for (const follow of followers) follow(step);
  }
  function pause() {
    timer = clearInterval(timer);
    play.textContent = "Play";
  }
  function start() {
    if (scrubber.valueAsNumber === last) seek(0);
    play.textContent = "Pause";
    timer = setInterval(() => (play.isConnected && scrubber.valueAsNumber < last ? seek(scrubber.valueAsNumber + 1) : pause()), STEP_MS);
  }

  let pictures = null;
  if (scene.position) {
    const namedFirst = diagnosis?.faults.map(({ entity }) => scene.entities.findIndex(({ name }) => name === String(entity))) ?? [];
    const { kinds, canvasOf } = stage(scene, [real, predicted], { namedFirst });
    const views = [[realName(diagnosis), real], [otherName, predicted], ...(diagnosis ? [["Overlay: the prediction is outlined", real, predicted]] : [])];
    const figures = views.map(([title, solid, outlined]) => {
      const { canvas, draw } = canvasOf(title, solid, outlined);
      followers.push((step) => draw(step, replay.wrong?.[step] ?? []));
      return h("figure", {}, h("figcaption", {}, title), canvas);
    });
    pictures = [h("div", { class: "stages" }, figures), legend(kinds)];
  }
  const frames = replay.frames && film(replay, realName(diagnosis));
  if (frames) followers.push(frames.follow);
  const wrong = replay.wrong && faint();
  if (wrong) {
    followers.push((step) => {
      const names = (replay.wrong[step] ?? []).map((slot) => scene.entities[slot].name);
      wrong.textContent = `Wrong at this step${scene.position ? " (boxed)" : ""}: ${names.join(", ") || "nothing"}.`;
    });
  }
  const error = replay.error && lineChart("Error over time",
    [{ name: "error", points: [[0, 0], ...replay.error.map((value, step) => [step + 1, value])] }],
    { xName: "step", marks, width: Math.min(1100, innerWidth - 60), height: 130 });
  if (error) followers.push(error.moveCursor);
  const byProperty = traces(replay, otherName, marks, () => scrubber.valueAsNumber);
  followers.push(byProperty.follow);

  const jump = replay.diverged && h("button", { onclick: () => seek(divergence) }, "Go to divergence");
  seek(/^\d+$/.test(firstStep) ? Math.min(Number(firstStep), last) : divergence);
  return h("div", {}, frames?.element, pictures, h("div", { class: "row" }, play, scrubber, readout, jump), wrong,
    error && [h("figcaption", {}, "Error over time"), error],
    h("details", { open: !scene.position }, h("summary", {}, "Traces by property"), byProperty.element));
}

const MOST_TRACES = 12;

// One entity's reward, its columns at fault, and those in which the two episodes differ most.
function traces({ scene, real, predicted, unaided, diagnosis, fault_values: faults }, otherName, marks, currentStep) {
  const tracks = [[realName(diagnosis), real], [otherName, predicted], ["The model's own, with nothing put down to chance", unaided]].filter(([, track]) => track);
  const charts = h("div", { class: "grid" });
  let drawn = [];
  const follow = (step) => drawn.forEach(({ chart, value, describe }) => {
    chart.moveCursor?.(step);
    value.textContent = describe(step);
  });

  function choose(slot) {
    const entity = scene.entities[slot];
    const present = (track, step) => track.values[step] && (track.alive[step][slot] || track.alive[step - 1]?.[slot]);
    const readers = entity.changing.map((column) => [scene.names[entity.kind][column], (track, step) =>
      (present(track, step) ? track.values[step][slot][column] + scene.columns[column].origin : undefined)]);
    const gap = ([, read]) => Math.max(...real.values.map((_, step) => Math.abs(read(real, step) - read(predicted, step)) || 0));
    const atFault = ([name]) => faults?.some((row) => String(row.entity) === entity.name && row.name === name);
    const shown = readers.map((reader) => [atFault(reader) ? Number.MAX_VALUE : gap(reader), reader]).sort((a, b) => b[0] - a[0]).slice(0, MOST_TRACES).map(([, reader]) => reader);
    if (entity.acts) shown.push(["reward", (track, step) => track.rewards[step]?.[slot]]);
    drawn = shown.map(([name, read]) => {
      const lines = tracks.map(([label, track]) => ({ name: label, dashed: track !== real, points: track.values.map((_, step) => [step, read(track, step)]) }));
      const chart = lineChart(name, lines, { xName: "step", marks, height: 150, withLegend: false });
      const describe = (step) => tracks.slice(0, 2).filter(([, track]) => read(track, step) != null)
        .map(([label, track]) => ` ${label.toLowerCase()} ${number(read(track, step))}`).join(",");
      return { name, chart, describe, value: h("span", { class: "faint" }) };
    });
    charts.replaceChildren(...drawn.map(({ name, chart, value }) => h("figure", {}, h("figcaption", {}, name, value), chart)));
    follow(currentStep());
  }

  const first = Math.max(0, scene.entities.findIndex((entity) => entity.name === String(diagnosis?.faults[0].entity)));
  const options = scene.entities.map((entity, slot) => [slot, entity.name]).filter(([slot]) => scene.entities[slot].changing.length);
  choose(first);
  const chooser = options.length > 1 && select("Entity", options, first, (slot) => choose(Number(slot)));
  return { follow, element: [h("div", { class: "row" }, chooser, legend(tracks.map(([label], index) => [label, COLOURS[index]]))), charts] };
}
