// Line charts.

import { COLOURS, faint, h, legend, number, svg } from "./dom.js";

const MOST_DOTS = 40;
const WIDE_RANGE = 30; // An error that falls by more than this factor gets a logarithmic axis.

export function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  return low < high ? [low, high] : [low - 0.5, low + 0.5];
}

function ticks([low, high], whole) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 3));
  const step = Math.max(whole ? 1 : 0, [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 5) * power);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step || 0);
}

function logTicks([low, high]) {
  const [first, last] = [Math.ceil(Math.log10(low)), Math.floor(Math.log10(high))];
  const powers = Array.from({ length: last - first + 1 }, (_, index) => 10 ** (first + index));
  return powers.length > 2 ? powers : [powers[0] / 10, ...powers].flatMap((power) => [power, 3 * power]).filter((tick) => tick >= low && tick <= high);
}

// Splits a series in two, so that the points of withdrawn versions stand apart from the line.
export function withoutWithdrawn(series, isWithdrawn) {
  const part = (withdrawn) => series.points.filter(([x]) => isWithdrawn(x) === withdrawn);
  return [{ ...series, points: part(false) }, { name: "withdrawn by a rollback", points: part(true), colour: "#aab1bd", onlyDots: true }];
}

// A series is {name, points: [[x, y]], colour, dashed, onlyDots}. The chart's `moveCursor(x)` moves a vertical line.
export function lineChart(title, series, { xName, fromZero = false, mayBeLog = false, marks = [], withLegend = true, width = 380, height = 190 }) {
  const lines = series
    .map((line, index) => ({ colour: COLOURS[index % COLOURS.length], ...line, points: line.points.filter(([, y]) => y != null) }))
    .filter((line) => line.points.length);
  if (!lines.length) return faint("Nothing has been measured yet.");
  const points = lines.flatMap((line) => line.points);
  const xs = extent(points.map(([x]) => x));
  const range = extent(points.map(([, y]) => y));
  const log = mayBeLog && range[0] > 0 && range[1] > WIDE_RANGE * range[0];
  const ys = fromZero && !log ? extent([0, ...points.map(([, y]) => y)]) : range;
  const scaled = log ? Math.log : (y) => y;
  const [left, right, top, bottom] = [54, width - 12, 14, height - 32];
  const across = (x) => left + ((x - xs[0]) / (xs[1] - xs[0])) * (right - left);
  const up = (y) => bottom - ((scaled(y) - scaled(ys[0])) / (scaled(ys[1]) - scaled(ys[0]))) * (bottom - top);
  const upright = (x, more) => svg("line", { x1: across(x), x2: across(x), y1: top, y2: bottom, ...more });
  const cursor = upright(xs[0], { stroke: "#1b2028", visibility: "hidden" });

  const drawn = lines.map(({ name, points, colour, dashed, onlyDots }) => [
    !onlyDots && svg("polyline", {
      points: points.map(([x, y]) => `${across(x)},${up(y)}`).join(" "),
      fill: "none", stroke: colour, "stroke-width": 1.8, "stroke-dasharray": dashed && "5 4",
    }),
    (onlyDots || points.length <= MOST_DOTS) && points.map(([x, y]) =>
      svg("circle", { cx: across(x), cy: up(y), r: points.length > 12 ? 2 : 3, fill: colour }, svg("title", {}, `${name} at ${number(x)}: ${number(y)}`))),
  ]);
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    log && svg("text", { x: right, y: height - 3, "text-anchor": "end" }, "log scale"),
    (log ? logTicks(ys) : ticks(ys)).map((y) => [
      svg("line", { x1: left, x2: right, y1: up(y), y2: up(y), stroke: "#e7eaf0" }),
      svg("text", { x: left - 6, y: up(y) + 4, "text-anchor": "end" }, number(y)),
    ]),
    ticks(xs, true).map((x) => svg("text", { x: across(x), y: bottom + 15, "text-anchor": "middle" }, number(x))),
    svg("text", { x: (left + right) / 2, y: height - 3, "text-anchor": "middle" }, xName),
    marks.map(([x, text]) => [
      upright(x, { stroke: "#b3261e", "stroke-dasharray": "3 3" }),
      svg("text", { x: Math.min(across(x), right - 50), y: top - 3 }, text),
    ]),
    drawn, cursor);
  const names = lines.map((line) => [line.dashed ? `${line.name} (dashed)` : line.name, line.colour]);
  const chart = h("div", {}, picture, withLegend && (lines.length > 1 || lines[0].onlyDots) && legend(names));
  chart.moveCursor = (x) => {
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, across(x));
    cursor.setAttribute("visibility", "visible");
  };
  return chart;
}
