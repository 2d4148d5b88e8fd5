// Charts: plotly.js in the page's colours, with labels on the lines and a zoom that lasts.

import { h } from "./dom.js";
import { clamp } from "./format.js";

const LABEL_HEIGHT = 16;
const LONGEST_LABEL = 16;
const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, typesetMath: false };

export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export function tint(name, opacity) {
  const channels = colour(name).match(/\w\w/g);
  return `rgba(${channels.map((channel) => parseInt(channel, 16))}, ${opacity})`;
}

/** plotly.js reads tags in any text. It also fills templates, so this page uses none. */
export const plain = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export function shortened(text) {
  const letters = [...text];
  return letters.length > LONGEST_LABEL ? `${letters.slice(0, LONGEST_LABEL - 1).join("")}…` : text;
}

export const line = (x, y, tone, style = {}, rest = {}) => ({
  x,
  y,
  mode: x.length === 1 ? "markers" : "lines",
  line: { color: colour(tone), width: 2, ...style },
  marker: { color: colour(tone), size: 7 },
  hoverinfo: "skip",
  ...rest,
});

export const band = (x, low, high, tone) => [
  line(x, low, tone, { width: 0 }, { mode: "lines" }),
  line(
    x,
    high,
    tone,
    { width: 0 },
    { mode: "lines", fill: "tonexty", fillcolor: tint(tone, 0.15) },
  ),
];

/** Makes a trace show, at each point, the lines of text that `describe(place)` gives. */
export const hovering = (x, describe) => ({
  hoverinfo: "text",
  hovertext: x.map((_, place) => describe(place).filter(Boolean).map(plain).join("<br>")),
});

/** A level line across the chart. */
export const level = (y, tone, dash = "dash") => ({
  type: "line",
  xref: "paper",
  x0: 0,
  x1: 1,
  y0: y,
  y1: y,
  line: { color: colour(tone), width: 1.5, dash },
});

export const label = (text, tone, place) => ({
  text: plain(text),
  font: { color: colour(tone), size: 12, weight: 600 },
  showarrow: false,
  ...place,
});

/** The values' range with some room, kept near the limits. */
export function rangeOf(values, [least, most] = [-Infinity, Infinity]) {
  const known = values.filter(Number.isFinite).map((value) => clamp(value, least, most));
  if (!known.length) return [0, 1];
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const span = high - low || Math.abs(high) / 5 || 0.1;
  return [Math.max(low - span / 8, least - span / 40), Math.min(high + span / 8, most + span / 40)];
}

export const percentAxis = (range) => ({ range, tickformat: "~%" });

/**
 * `figure` has `traces`, a `layout`, and optionally `ends`: labels ({text, tone, y}) for the right
 * edge. A zoom lasts until `subject` changes.
 */
export const chart = (description, subject, height, figure) =>
  h(
    "div.chart",
    null,
    h("div.plot", {
      role: "img",
      "aria-label": description,
      style: `height: ${height}px`,
      draw: (plot) => {
        if (!plot.release) adopt(plot);
        if (plot.subject !== subject) Object.assign(plot, { subject, zoom: {} });
        plot.figure = figure;
        redraw(plot);
      },
    }),
    h(
      "button.reset",
      { type: "button", onclick: (event) => unzoom(event.target.previousSibling) },
      "Reset zoom",
    ),
  );

function adopt(plot) {
  Plotly.newPlot(plot, [], { height: plot.clientHeight }, CONFIG);
  plot.release = () => Plotly.purge(plot);
  plot.on("plotly_doubleclick", () => unzoom(plot));
  plot.on("plotly_relayout", (changed) => {
    for (const axis of Object.keys(changed).map((name) => name.split(".")[0])) {
      if (axis.includes("axis")) plot.zoom[axis] = [...plot.layout[axis].range];
    }
    setTimeout(redraw, 0, plot);
  });
}

function unzoom(plot) {
  plot.zoom = {};
  redraw(plot);
}

function redraw(plot) {
  // Redrawing would end a drag, for which plotly.js covers the page.
  if (!plot.isConnected || document.querySelector(".dragcover")) return;
  const layout = layoutOf(plot);
  const drawn = JSON.stringify([plot.figure.traces, layout]);
  if (drawn === plot.drawn) return;
  plot.drawn = drawn;
  plot.toggleAttribute("data-zoomed", Object.keys(plot.zoom).length > 0);
  // A copy, since plotly.js writes into what it is given.
  Plotly.react(plot, ...JSON.parse(drawn), CONFIG);
}

function layoutOf({ figure, zoom, clientWidth: width, clientHeight: height }) {
  const [low, high] = zoom.yaxis ?? figure.layout.yaxis.range;
  const offChart = (y) => (y > high ? " ↑" : y < low ? " ↓" : "");
  const ends = (figure.ends ?? [])
    .filter((end) => Number.isFinite(end.y))
    .map((end) => ({ ...end, text: end.text + offChart(end.y) }));
  const longest = Math.max(0, ...ends.map((end) => end.text.length));
  const margin = { l: 46, r: 14 + 7.4 * longest, t: 8, b: 42, ...figure.layout.margin };
  const layout = {
    width,
    height,
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("muted") },
    hoverlabel: {
      bgcolor: colour("card"),
      bordercolor: colour("muted"),
      font: { color: colour("ink") },
      align: "left",
    },
    hovermode: "closest",
    hoverdistance: -1,
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    showlegend: false,
    ...figure.layout,
    margin,
  };
  for (const name of Object.keys(layout).filter((name) => name.includes("axis"))) {
    const { title, range, ...rest } = layout[name];
    layout[name] = {
      gridcolor: colour("grid"),
      zeroline: false,
      automargin: true,
      tickangle: 0,
      ticklabelstandoff: 4,
      title: { text: title, standoff: 8, font: { size: 12 } },
      range: zoom[name] ?? range,
      ...rest,
    };
  }
  const labels = ends.length ? endLabels(ends, layout.yaxis, height - margin.t - margin.b) : [];
  return { ...layout, annotations: [...(layout.annotations ?? []), ...labels] };
}

/** Each label beside its line's end, moved only as far as keeps it off the others. */
function endLabels(ends, { range: [low, high], domain: [bottom, top] = [0, 1] }, pixels) {
  const gap = LABEL_HEIGHT / pixels;
  const placed = ends
    .map((end) => ({
      ...end,
      at: bottom + (top - bottom) * clamp((end.y - low) / (high - low), 0, 1),
    }))
    .sort((one, other) => one.y - other.y);
  for (let round = 0; round < 50; round++) {
    placed.slice(1).forEach((upper, below) => {
      const overlap = Math.max(gap - (upper.at - placed[below].at), 0);
      upper.at += overlap / 2;
      placed[below].at -= overlap / 2;
    });
    for (const end of placed) end.at = clamp(end.at, bottom, top - gap / 4);
  }
  const edge = {
    xref: "paper",
    x: 1,
    xanchor: "left",
    xshift: 4,
    yref: "paper",
    yanchor: "middle",
  };
  return placed.map(({ text, tone, at }) => label(text, tone, { ...edge, y: at }));
}
