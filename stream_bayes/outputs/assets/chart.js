// Charts in SVG, with their labels on the lines. Colours come from the style sheet, by `tone`.

import { h, render } from "./dom.js";
import { clamp } from "./format.js";
import { scale, ticks } from "./scales.js";

const LABEL_HEIGHT = 15;
const LONGEST_LABEL = 18;

// The marks. Points that are null leave a gap.
export const line = (x, y, tone, style) => ({ shape: "line", x, y, tone, ...style });
export const band = (x, low, high, tone) => ({ shape: "band", x, low, high, tone });
export const area = (x, y, tone) =>
  band(
    x,
    x.map(() => 0),
    y,
    tone,
  );
export const dots = (x, y, tone, style) => ({ shape: "dots", x, y, tone, ...style });
export const level = (y, tone) => ({ shape: "level", y, tone });
/** A stretch of the horizontal axis, shaded. */
export const stretch = (from, to, tone) => ({ shape: "stretch", from, to, tone });

/**
 * A figure has the axes `x` and `y`, and `marks`. It may have `ends`, which are labels at the
 * right; `flags`, which are labels above; and `hover`: its `x`, and `describe(place)`.
 */
export function chart(description, height, figure) {
  const draw = (element) => {
    element.figure = figure;
    const paint = () => render(element, painted(figure, element, height));
    const point = (event) => {
      element.pointer = event.clientX - element.getBoundingClientRect().left;
      paint();
    };
    element.onpointermove = element.onpointerdown = point;
    element.onpointerleave = (event) => {
      if (event.pointerType !== "touch") element.pointer = null;
      paint();
    };
    paint();
  };
  const style = `height: ${height}px`;
  return h("div.chart", { role: "img", "aria-label": description, style, draw });
}

export function shortened(text) {
  const letters = [...text];
  return letters.length > LONGEST_LABEL ? `${letters.slice(0, LONGEST_LABEL - 1).join("")}…` : text;
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 12px ${getComputedStyle(document.body).fontFamily}`;

export const roomFor = (labels) =>
  12 + Math.max(0, ...labels.map(({ text }) => ruler.measureText(text.replace(/\d/g, "0")).width));

function painted(figure, { clientWidth: width, pointer }, height) {
  const { x: across, y: up, marks, flags = [], hover } = figure;
  const ends = (figure.ends ?? []).filter((end) => Number.isFinite(end.y));
  const top = 8 + LABEL_HEIGHT * flags.length;
  const bottom = height - (across.isHidden ? 6 : across.title ? 40 : 22);
  const rows = up.isHidden ? [] : ticks(up, Math.max(2, (bottom - top) / 42));
  const left = up.isHidden
    ? 14
    : roomFor([{ text: "100%" }, ...rows.map(([, text]) => ({ text }))]);
  const right = Math.max(width - (figure.right ?? Math.max(18, roomFor(ends))), left + 1);
  const [x, y] = [scale(across, left, right), scale(up, bottom, top)];
  const columns = across.isHidden ? [] : ticks(across, Math.max(2.5, (right - left) / 72));
  const box = { left, right, top, bottom };
  const inner = { x: left - 4, y: top - 4, width: right - left + 8, height: bottom - top + 8 };
  const place = Number.isFinite(pointer) && hover ? nearest(hover.x.map(x), pointer) : -1;
  const at = place >= 0 && clamp(x(hover.x[place]), left, right);
  return [
    h(
      "svg",
      { width, height },
      rows.map(([value, words]) => [
        h("path.grid", { d: `M${left} ${y(value)}H${right}` }),
        text(words, left - 7, y(value) + 4, "end"),
      ]),
      columns.map(([value, words]) => [
        h("path.tick", { d: `M${x(value)} ${bottom}v5` }),
        text(words, Math.min(x(value), width - ruler.measureText(words).width / 2), bottom + 18, "middle"),
      ]),
      !across.isHidden &&
        across.title &&
        text(across.title, (left + right) / 2, height - 4, "middle"),
      // An inner <svg> clips what runs off the axes.
      h(
        "svg",
        { ...inner, viewBox: Object.values(inner).join(" ") },
        marks.filter(Boolean).map((mark) => h("g", { class: mark.tone }, shape(mark, x, y, box))),
      ),
      spread(ends, y, box).map((end) => text(end.text, right + 8, end.at + 4, "start", end.tone)),
      flags.map((flag, row) => {
        const half = roomFor([flag]) / 2;
        const middle = clamp(x(flag.x), half, width - half);
        return text(flag.text, middle, LABEL_HEIGHT * (row + 1) - 2, "middle", flag.tone);
      }),
      at && h("path.tick", { d: `M${at} ${top}V${bottom}` }),
    ),
    at &&
      h(
        "div.tip",
        { style: at > width / 2 ? `right: ${width - at + 8}px` : `left: ${at + 8}px` },
        hover.describe(place).map((words) => words && h("div", null, words)),
      ),
  ];
}

const text = (words, x, y, anchor, tone) =>
  h("text", { x, y, "text-anchor": anchor, class: tone && `named ${tone}` }, words);

function shape(mark, x, y, { left, right, top, bottom }) {
  const point = (values) => (at) => `${x(mark.x[at]).toFixed(1)} ${y(values[at]).toFixed(1)}`;
  const runs = (...sides) =>
    runsOf(mark.x.map((one, at) => [one, ...sides.map((side) => side[at])]));
  if (mark.shape === "level") return h("path.line.dashed", { d: `M${left} ${y(mark.y)}H${right}` });
  if (mark.shape === "stretch") {
    const to = Math.max(x(mark.to), x(mark.from) + 2);
    return h("path.band", { d: `M${x(mark.from)} ${top}H${to}V${bottom}H${x(mark.from)}Z` });
  }
  if (mark.shape === "band") {
    const outline = (run) => [...run.map(point(mark.low)), ...run.map(point(mark.high)).reverse()];
    return runs(mark.low, mark.high).map((run) =>
      h("path.band", { d: `M${outline(run).join("L")}Z` }),
    );
  }
  const dot = (at) =>
    h("circle", { cx: x(mark.x[at]), cy: y(mark.y[at]), r: mark.sizes?.[at] ?? 3.5 });
  if (mark.shape === "dots") {
    const stem = (at) => h("path.line", { d: `M${point(mark.y)(at)}V${bottom}` });
    return runs(mark.y).flatMap((run) => run.map((at) => [mark.hasStems && stem(at), dot(at)]));
  }
  const style = { class: mark.isDashed && "dashed", "stroke-width": mark.width };
  return runs(mark.y).map((run) =>
    run.length > 1
      ? h("path.line", { ...style, d: `M${run.map(point(mark.y)).join("L")}` })
      : dot(run[0]),
  );
}

/** The places of each unbroken stretch of points. */
function runsOf(points) {
  const runs = [[]];
  points.forEach((values, at) =>
    values.every(Number.isFinite) ? runs.at(-1).push(at) : runs.push([]),
  );
  return runs.filter((run) => run.length);
}

function nearest(places, pointer) {
  const gaps = places.map((place) => Math.abs(place - pointer));
  return gaps.lastIndexOf(Math.min(...gaps));
}

/** Labels as near to their lines as they can be without touching. */
function spread(ends, y, { top, bottom }) {
  const labels = ends
    .map((end) => ({ ...end, at: y(end.y) }))
    .sort((one, other) => one.at - other.at);
  let edge = top;
  for (const label of labels) edge = (label.at = Math.max(label.at, edge)) + LABEL_HEIGHT;
  edge = bottom;
  for (const label of labels.toReversed())
    edge = (label.at = Math.min(label.at, edge)) - LABEL_HEIGHT;
  return labels;
}
