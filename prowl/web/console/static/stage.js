// Draws the shared state of any world that has positions.

import { extent } from "./charts.js";
import { h } from "./dom.js";

const SIZE = 720;
const TRAIL = 5;
const NAME_HEIGHT = 22;
const FEW = 12; // With no more entities than this, all of them are named.
const KIND_COLOURS = ["#ffd95e", "#f2555a", "#b678f0", "#fff6cf", "#f7a8ff", "#4dea8a", "#5ec8ff", "#ff9d5e"];
const TILE_COLOURS = ["#6b7280", "#262b34", "#07090c", "#4f8fa8", "#a8461c", "#65502e", "#2f5d3a", "#4a3f78"];

// All the tracks are drawn to one scale. Entities have their names beside them if `namedFirst` lists the slots that matter most.
export function stage(scene, tracks, { namedFirst } = {}) {
  const [xColumn, yColumn] = scene.position;
  const kinds = [...new Set(scene.entities.map((entity) => entity.kind))];
  const colourOf = (kind) => KIND_COLOURS[kinds.indexOf(kind) % KIND_COLOURS.length];
  const tileColour = (tile) => TILE_COLOURS[tile % TILE_COLOURS.length];
  const { tiles, names } = scene.map ?? {};
  const coordinates = () => tracks.flatMap((track) => track.values.flatMap((state, step) =>
    state.flatMap((row, slot) => (track.alive[step][slot] ? [row[xColumn], row[yColumn]] : []))));
  const [low, high] = tiles ? [-0.5, Math.max(tiles.length, tiles[0].length) - 0.5] : scene.bounds ?? extent(coordinates());
  const margin = tiles ? 0 : 30;
  const unit = (SIZE - 2 * margin) / (high - low);
  const pixel = (value) => margin + (value - low) * unit;
  const placeOf = (track, step, slot) => [xColumn, yColumn].map((column) => pixel(track.values[step][slot][column]));
  const radius = tiles ? 0.4 * unit : 14;

  function isShown(track, step, slot) {
    const rule = scene.entities[slot].shown;
    const value = rule && track.values[step][slot][rule.column];
    return !rule || (value >= rule.low && value <= rule.high);
  }

  function line(pen, points, colour, width) {
    Object.assign(pen, { strokeStyle: colour, lineWidth: width });
    pen.beginPath();
    for (const point of points) pen.lineTo(...point);
    pen.stroke();
  }

  function drawEntities(pen, track, step, outlined) {
    scene.entities.forEach((entity, slot) => {
      if (!track.alive[step][slot]) return;
      const [colour, place] = [colourOf(entity.kind), placeOf(track, step, slot)];
      pen.globalAlpha = isShown(track, step, slot) ? 1 : 0.25;
      if (!outlined && !tiles) {
        const earlier = Array.from({ length: TRAIL + 1 }, (_, back) => step - back).filter((past) => track.alive[past]?.[slot]);
        line(pen, earlier.map((past) => placeOf(track, past, slot)), `${colour}88`, 3);
      }
      Object.assign(pen, { fillStyle: colour, strokeStyle: "#fff", lineWidth: 3 });
      pen.beginPath();
      pen.arc(...place, entity.acts || !tiles ? radius : radius / 2, 0, 2 * Math.PI);
      if (outlined) pen.stroke();
      else pen.fill();
    });
    pen.globalAlpha = 1;
  }

  // A name goes above its entity or below it, and is left out if it would cover another. Pointing at an entity names it too.
  function drawNames(pen, track, step, wrongSlots) {
    Object.assign(pen, { font: `${NAME_HEIGHT}px system-ui, sans-serif`, fillStyle: "#fff", strokeStyle: "#14161a", lineWidth: 5, lineJoin: "round" });
    const others = [...scene.entities.keys()].filter((slot) => scene.entities[slot].acts || scene.entities.length <= FEW);
    const taken = [];
    for (const slot of [...new Set([...namedFirst, ...wrongSlots, ...others])].filter((slot) => track.alive[step][slot])) {
      const { name } = scene.entities[slot];
      const [[x, y], { width }] = [placeOf(track, step, slot), pen.measureText(name)];
      const left = Math.min(Math.max(x - width / 2, 2), SIZE - width - 2);
      const isFree = (base) => base > NAME_HEIGHT && base < SIZE
        && taken.every((other) => Math.abs(other.base - base) > NAME_HEIGHT || other.left > left + width + 6 || other.right < left - 6);
      const base = [y - radius - 9, y + radius + NAME_HEIGHT + 4].find(isFree);
      if (!base) continue;
      taken.push({ base, left, right: left + width });
      pen.strokeText(name, left, base);
      pen.fillText(name, left, base);
    }
  }

  function namesAt({ target, offsetX, offsetY }, track, step) {
    const [x, y] = [offsetX, offsetY].map((offset) => (offset * SIZE) / target.clientWidth);
    const isNear = ([ownX, ownY]) => Math.hypot(ownX - x, ownY - y) <= radius + 5;
    return scene.entities.filter((_, slot) => track.alive[step][slot] && isNear(placeOf(track, step, slot))).map(({ name }) => name).join(", ");
  }

  function canvasOf(title, solid, outlined) {
    const canvas = h("canvas", { width: SIZE, height: SIZE, role: "img", "aria-label": title });
    const pen = canvas.getContext("2d");
    function draw(wanted, wrongSlots) {
      const step = Math.min(wanted, solid.values.length - 1);
      canvas.onpointermove = (event) => (canvas.title = namesAt(event, solid, step));
      pen.fillStyle = "#20242b";
      pen.fillRect(0, 0, SIZE, SIZE);
      tiles?.forEach((column, x) => column.forEach((tile, y) => {
        pen.fillStyle = tileColour(tile);
        pen.fillRect(pixel(x - 0.5), pixel(y - 0.5), unit + 1, unit + 1);
      }));
      drawEntities(pen, solid, step, false);
      if (outlined) drawEntities(pen, outlined, step, true);
      for (const slot of wrongSlots.filter((wrong) => solid.alive[step][wrong])) {
        const [x, y] = placeOf(solid, step, slot);
        if (outlined?.alive[step][slot]) line(pen, [[x, y], placeOf(outlined, step, slot)], "#fff", 2);
        Object.assign(pen, { strokeStyle: "#5ec8ff", lineWidth: 3 });
        pen.strokeRect(x - radius - 5, y - radius - 5, 2 * radius + 10, 2 * radius + 10);
      }
      if (namedFirst) drawNames(pen, solid, step, wrongSlots);
    }
    return { canvas, draw };
  }

  const ground = [...new Set(tiles?.flat())].sort().map((tile) => [names[tile], tileColour(tile)]);
  return { canvasOf, kinds: [...kinds.map((kind) => [kind, colourOf(kind)]), ...ground] };
}
