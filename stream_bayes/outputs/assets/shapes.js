// Beliefs about a rate or a mean as curves, each scaled to its own peak.

import { area, chart, dots, line, shortened } from "./chart.js";
import { isShare } from "./format.js";
import { saved } from "./given.js";
import { priorOf } from "./prior.js";
import { card } from "./widgets.js";

const STEPS = 120;
const ONE_COLUMN_WIDTH = 980;
const EDGE = 1e-5;
const DEVIATIONS_IN_AN_INTERVAL = 3.92;

export function beliefCard(row) {
  if (!row.trials) return null; // The posterior is the prior.
  const prior = priorOf(row);
  const [successes, failures] = [row.successes, row.trials - row.successes];
  const counted = ({ alpha, beta }) => ({ alpha: alpha + successes, beta: beta + failures });
  // A fitted prior peaks in the log-odds. Drawn so, it and the posterior peak at their figures.
  const { rate, strength } = prior ?? {};
  const peaked = Number.isFinite(rate) && {
    alpha: 1 + strength * rate,
    beta: 1 + strength * (1 - rate),
  };
  const backdrop = { name: "Prior", tone: "prior", isDashed: true, isBackdrop: true };
  const posterior = peaked ? counted(peaked) : row;
  const beliefs = [
    prior && { ...(peaked || prior), ...backdrop },
    { ...counted({ alpha: 1, beta: 1 }), name: "Likelihood", tone: "mle" },
    row.mean !== null && { ...posterior, name: "Posterior", tone: "map", isFilled: true },
  ].filter(Boolean);
  // A saved page has no control for the prior, which leaves more room beside the fading chart.
  const height = saved && innerWidth > ONE_COLUMN_WIDTH ? 380 : 170;
  return card(
    {
      title: "Prior × likelihood → posterior",
      note: "Where each puts the rate, drawn to one height.",
    },
    shapesChart("Prior, likelihood and posterior", height, beliefs),
  );
}

/** A belief has `alpha` and `beta`, the points of a discrete `posterior`, or a mean's interval. */
export function shapesChart(description, height, beliefs) {
  const range = commonRange(beliefs);
  const marks = beliefs.map((belief) => (belief.posterior ? stems(belief) : curve(belief, range)));
  return chart(description, height + 15 * beliefs.length, {
    x: { kind: isShare(beliefs[0]) ? "percent" : "number", range },
    y: { range: [0, 1.03], isHidden: true },
    marks: marks.flatMap((mark, at) => [
      beliefs[at].isFilled && !mark.hasStems && area(mark.x, mark.y, mark.tone),
      mark,
    ]),
    flags: marks.map((mark) => flag(mark, range)),
  });
}

/** A name above its curve's peak. Each has a row of its own, since peaks tend to meet. */
function flag({ name, tone, x, y }, [low, high]) {
  const top = Math.max(...y);
  const tops = x.filter((_, at) => y[at] === top);
  const peak = tops[tops.length >> 1] ?? low;
  const beyond = peak < (low + high) / 2 ? `← ${name}` : `${name} →`;
  return { text: top > 0.9 ? shortened(name) : beyond, tone, x: peak };
}

function moments({ alpha, beta, map, low, high }) {
  if (!alpha) return [map, (high - low) / DEVIATIONS_IN_AN_INTERVAL];
  const mean = alpha / (alpha + beta);
  return [mean, Math.sqrt((mean * (1 - mean)) / (alpha + beta + 1))];
}

const limitsOf = (belief) => (isShare(belief) ? [0, 1] : [-Infinity, Infinity]);

function extent(belief, deviations) {
  if (belief.posterior) return [belief.posterior[0].rate, belief.posterior.at(-1).rate];
  const [[mean, deviation], [least, most]] = [moments(belief), limitsOf(belief)];
  return [
    Math.max(mean - deviations * deviation, least),
    Math.min(mean + deviations * deviation, most),
  ];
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
  const { alpha, beta, name, tone, isDashed } = belief;
  const [[mean, deviation], [least, most]] = [moments(belief), limitsOf(belief)];
  const [low, high] = [Math.max(range[0], least), Math.min(range[1], most)];
  // A density may be endless at 0 or 1. Close steps near its mass keep a narrow peak smooth.
  const inset = (high - low) * EDGE;
  const x = [...steps(low + inset, high - inset), ...steps(...extent(belief, 5))]
    .filter((at) => at >= low + inset && at <= high - inset)
    .sort((one, other) => one - other);
  const logDensity = alpha
    ? (at) => (alpha - 1) * Math.log(at) + (beta - 1) * Math.log1p(-at)
    : (at) => -0.5 * ((at - mean) / deviation) ** 2;
  const logs = x.map(logDensity);
  // A peak beyond the edge still sets the height, or the edge would pass for the peak.
  const hasPeak = alpha > 1 && beta > 1;
  const top = Math.max(...logs, hasPeak ? logDensity((alpha - 1) / (alpha + beta - 2)) : -Infinity);
  return line(
    x,
    logs.map((log) => Math.exp(log - top)),
    tone,
    { name, isDashed },
  );
}

function stems({ posterior, name, tone }) {
  const top = Math.max(...posterior.map((point) => point.probability));
  const x = posterior.map((point) => point.rate);
  return dots(
    x,
    posterior.map((point) => point.probability / top),
    tone,
    { name, hasStems: true },
  );
}

const steps = (from, to) =>
  Array.from({ length: STEPS + 1 }, (_, step) => from + ((to - from) * step) / STEPS);
