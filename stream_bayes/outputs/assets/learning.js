// A classifier's scores as it learns, and whether its probabilities can be believed.

import { area, chart, dots, line, stretch } from "./chart.js";
import { choose } from "./drawing.js";
import { counted, number, rate, weight } from "./format.js";
import { noHistory } from "./progress.js";
import { logAxis, rangeOf } from "./scales.js";
import { card, switcher, waiting } from "./widgets.js";

const SCORES = {
  accuracy: { title: "Accuracy", note: "How often it was right. Higher is better.", write: rate },
  log_loss: {
    title: "Log loss",
    note: "It punishes being sure and wrong. Lower is better.",
    write: number,
  },
};
const SPANS = [
  ["all", "So far"],
  ["steps", "Step by step"],
];
const STEPS = 40;
const WILD_EVENTS = 8;
const NOT_YET = "The lines start with the first event that is scored.";

const chosen = {};

export const estimatorsOf = ({ weighted }) => ({
  mle: { name: "MLE", meaning: "the data alone", width: 1.75 },
  map: { name: "MAP", meaning: "with the prior" },
  served: weighted
    ? { name: "Weighted", meaning: "what is served", width: 3 }
    : { name: "Served", meaning: "calibrated", isDashed: true, width: 2.5 },
});

export function learningCard(figures, history, score, hasFallen) {
  const { title, note, write } = SCORES[score];
  // An average over all events hides a fall.
  const span = chosen.span ?? (hasFallen ? "steps" : "all");
  const tested = history.value?.[0]?.columns.tested;
  if (!tested?.length) return card({ title, note }, noHistory(history, NOT_YET));
  const sides = Object.entries(estimatorsOf(figures)).map(([tone, style]) => {
    const means = curveOf(history, tone)[score];
    return line(...(span === "all" ? [tested, means] : inSteps(tested, means)), tone, style);
  });
  const { x } = sides[0];
  const reading = ({ name, y }, at) => `${name} ${write(y.at(at))}`;
  const describe = (at) => [
    `After ${counted(x[at], "event")}`,
    ...sides.map((side) => reading(side, at)),
  ];
  const from = x.findIndex((tested) => tested >= Math.min(WILD_EVENTS, x.at(-1) / 4));
  const settled = sides.flatMap(({ y }) => y.slice(from));
  const { drift_at: driftAt, drift_until: driftUntil } = figures;
  return card(
    {
      title,
      note,
      tools: switcher(`${title} over`, SPANS, span, (to) => choose(chosen, { span: to })),
    },
    chart(`${title} of the MLE, the MAP and what is served`, 250, {
      x:
        span === "all"
          ? logAxis(x, "labelled events")
          : { title: "labelled events", range: [0, x.at(-1)] },
      // The first losses are a hundred times the last.
      y:
        score === "accuracy"
          ? { kind: "percent", range: rangeOf(settled, [0, 1]) }
          : { kind: "log", range: rangeOf(settled.map(Math.log10)).map((power) => 10 ** power) },
      marks: [driftAt !== null && stretch(driftAt, driftUntil ?? x.at(-1), "bad"), ...sides],
      flags: driftAt === null ? [] : [{ text: "Drift", tone: "bad", x: driftAt }],
      // The last step is not the tiles' "lately", so its figures would seem to contradict theirs.
      ends: sides.map((side) => ({
        text: span === "all" ? reading(side, -1) : side.name,
        tone: side.tone,
        y: side.y.at(-1),
      })),
      hover: { x, describe },
    }),
  );
}

/** From running means, those of steps that are long enough to be steady. */
function inSteps(tested, means) {
  const ends = [tested.length - 1];
  for (let at = tested.length - 2; at >= 0; at--) {
    if (Math.min(tested[at], tested[ends[0]] - tested[at]) >= tested.at(-1) / STEPS)
      ends.unshift(at);
  }
  const rise = (values, step) => values[ends[step]] - (values[ends[step - 1]] ?? 0);
  const totals = means.map((mean, at) => mean * tested[at]);
  return [
    ends.map((at) => tested[at]),
    ends.map((_, step) => Math.max(rise(totals, step) / rise(tested, step), 0)),
  ];
}

const curveOf = (history, estimator) =>
  history.value?.find((curve) => curve.group.estimator === estimator)?.columns;

export function naiveShareCard(history) {
  const head = {
    title: "The naive Bayes prior fades",
    note: "How much of the answer is still naive Bayes. The learned weights supply the rest.",
  };
  const { tested: x, naive_bayes_share: y } = curveOf(history, "served") ?? {};
  if (!y) return card(head, noHistory(history, NOT_YET));
  return card(
    head,
    chart("The share of naive Bayes in the answer", 170, {
      x: logAxis(x, "labelled events"),
      y: { kind: "percent", range: [0, 1] },
      marks: [area(x, y, "prior"), line(x, y, "prior", { name: "share" })],
      hover: { x, describe: (at) => [`After ${counted(x[at], "event")}`, weight(y[at])] },
    }),
  );
}

export function reliabilityCard({ reliability: bins, calibration_error: gap }) {
  const head = {
    title: "Is it as right as it is sure?",
    note: `On the dashed line, it is. Below, it is too sure. The calibration error is ${rate(gap)}.`,
  };
  if (!bins.length)
    return card(head, waiting("The dots start with the first event that is scored."));
  const [x, y] = [bins.map((bin) => bin.confidence), bins.map((bin) => bin.accuracy)];
  const most = Math.max(...bins.map((bin) => bin.events));
  const range = [Math.min(bins[0].low, ...y, 0.5) - 0.04, 1.04];
  const sizes = bins.map((bin) => 3 + 8 * Math.sqrt(bin.events / most));
  const describe = (at) => [
    counted(bins[at].events, "event"),
    `${rate(x[at])} sure`,
    `${rate(y[at])} right`,
  ];
  return card(
    head,
    chart("Reliability diagram", 320, {
      x: { kind: "percent", range, title: "how sure the served answer was" },
      y: { kind: "percent", range },
      marks: [
        line([0, 1], [0, 1], "prior", { isDashed: true, width: 1.5 }),
        line(x, y, "served"),
        dots(x, y, "served", { name: "served", sizes }),
      ],
      flags: [{ text: "How often it was right", tone: "idle", x: range[0] }],
      hover: { x, describe },
    }),
  );
}
