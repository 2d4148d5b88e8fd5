// Beliefs about a rate as curves, each scaled to its own peak.

import {
  chart,
  colour,
  hovering,
  label,
  line,
  percentAxis,
  plain,
  shortened,
  tint,
} from "./chart.js";
import { chance, groupKey, rate } from "./format.js";
import { saved } from "./given.js";
import { priorOf } from "./prior.js";
import { card } from "./widgets.js";

const STEPS = 120;
const EDGE = 1e-3;

export function beliefCard(row) {
  // A saved page has no control for the prior, which leaves more room.
  const height = saved ? 390 : 190;
  const prior = priorOf(row);
  const likelihood = { alpha: row.successes + 1, beta: row.trials - row.successes + 1 };
  const beliefs = [
    prior && { ...prior, name: "Prior", tone: "prior", dash: "dash", isBackdrop: row.trials > 0 },
    row.trials > 0 && { ...likelihood, name: "Likelihood", tone: "mle" },
    row.mean !== null && { ...row, name: "Posterior", tone: "map", filled: true },
  ];
  return card(
    {
      title: "Prior × likelihood → posterior",
      note: "Where each puts the rate, drawn to one height.",
    },
    shapesChart(
      "Prior, likelihood and posterior",
      groupKey(row.group),
      height,
      beliefs.filter(Boolean),
    ),
  );
}

/** A belief has `alpha` and `beta`, or the points of a discrete `posterior`. */
export function shapesChart(description, subject, height, beliefs) {
  const range = commonRange(beliefs);
  const traces = beliefs.map((belief) => (belief.posterior ? stems(belief) : curve(belief, range)));
  const rows = beliefs.length;
  return chart(description, subject, height + 15 * rows, {
    traces,
    layout: {
      margin: { l: 14, r: 14, t: 4 + 15 * rows, b: 26 },
      xaxis: { ...percentAxis(range), showgrid: false, ticks: "outside", nticks: 6 },
      yaxis: { range: [0, 1.03], visible: false, fixedrange: true },
      annotations: beliefs.map((belief, at) => flag(belief, traces[at], range, rows - 1 - at)),
    },
  });
}

/** A name above its curve's peak. Each has a row of its own, since peaks tend to meet. */
function flag({ name, tone }, { x, y }, [low, high], row) {
  const top = Math.max(...y);
  const tops = x.filter((_, at) => y[at] === top);
  const peak = tops[tops.length >> 1] ?? low;
  const along = (peak - low) / (high - low);
  const xanchor = along < 0.15 ? "left" : along > 0.85 ? "right" : "center";
  const words = top > 0.9 ? shortened(name) : along < 0.5 ? `← ${name}` : `${name} →`;
  return label(words, tone, {
    x: peak,
    xanchor,
    yref: "paper",
    y: 1,
    yanchor: "bottom",
    yshift: 15 * row - 2,
  });
}

function extent({ alpha, beta, posterior }, deviations) {
  if (posterior) return [posterior[0].rate, posterior.at(-1).rate];
  const mean = alpha / (alpha + beta);
  const reach = deviations * Math.sqrt((mean * (1 - mean)) / (alpha + beta + 1));
  return [Math.max(mean - reach, 0), Math.min(mean + reach, 1)];
}

/** A wide prior is shown only in part, or it would squeeze the other curves into a spike. */
function commonRange(beliefs) {
  const ends = beliefs.filter((one) => !one.isBackdrop).flatMap((one) => extent(one, 4));
  let [low, high] = [Math.min(...ends), Math.max(...ends)];
  const room = 3 * (high - low);
  for (const [from, to] of beliefs.filter((one) => one.isBackdrop).map((one) => extent(one, 2.5))) {
    [low, high] = [
      Math.min(low, Math.max(from, low - room)),
      Math.max(high, Math.min(to, high + room)),
    ];
  }
  const margin = (high - low) / 50 || 0.01;
  return [low - margin, high + margin];
}

function curve(belief, range) {
  const { alpha, beta, name, tone, dash, filled } = belief;
  const [low, high] = [Math.max(range[0], 0), Math.min(range[1], 1)];
  // A density may be endless at 0 or 1. Close steps near its mass keep a narrow peak smooth.
  const inset = (high - low) * EDGE;
  const x = [...steps(low + inset, high - inset), ...steps(...extent(belief, 5))]
    .filter((at) => at >= low + inset && at <= high - inset)
    .sort((one, other) => one - other);
  const logDensity = (at) => (alpha - 1) * Math.log(at) + (beta - 1) * Math.log1p(-at);
  const logs = x.map(logDensity);
  // A peak beyond the edge still sets the height, or the edge would pass for the peak.
  const top = Math.max(
    ...logs,
    alpha > 1 && beta > 1 ? logDensity((alpha - 1) / (alpha + beta - 2)) : -Infinity,
  );
  return line(
    x,
    logs.map((log) => Math.exp(log - top)),
    tone,
    { dash },
    {
      name: plain(name),
      ...(filled && { fill: "tozeroy", fillcolor: tint(tone, 0.15) }),
      ...hovering(x, (at) => [`${name} at ${rate(x[at], 2)}`]),
    },
  );
}

function stems({ posterior, name, tone }) {
  const x = posterior.map((point) => point.rate);
  const top = Math.max(...posterior.map((point) => point.probability));
  const y = posterior.map((point) => point.probability / top);
  return line(
    x,
    y,
    tone,
    {},
    {
      name: plain(name),
      mode: "markers",
      cliponaxis: false,
      error_y: {
        symmetric: false,
        array: y.map(() => 0),
        arrayminus: y,
        width: 0,
        color: colour(tone),
      },
      ...hovering(x, (at) => [
        `${name}: ${chance(posterior[at].probability)} on ${rate(x[at], 2)}`,
      ]),
    },
  );
}

const steps = (from, to) =>
  Array.from({ length: STEPS + 1 }, (_, step) => from + ((to - from) * step) / STEPS);
