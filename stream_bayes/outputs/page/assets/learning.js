// A classifier's scores as it learns, and whether its probabilities can be believed.

import { chart, colour, hovering, label, level, line, percentAxis, rangeOf } from "./chart.js";
import { counted, number, rate } from "./format.js";
import { logAxis, noHistory } from "./progress.js";
import { choose } from "./state.js";
import { card, switcher, waiting } from "./widgets.js";

export const ESTIMATORS = {
  mle: { name: "MLE", meaning: "the data alone", style: { width: 1.75 } },
  map: { name: "MAP", meaning: "with the prior", style: { width: 2 } },
  served: { name: "Served", meaning: "calibrated", style: { dash: "dot", width: 2.5 } },
};
const SCORES = {
  accuracy: { title: "Accuracy", note: "How often it was right. Higher is better.", write: rate },
  log_loss: {
    title: "Log loss",
    note: "It punishes being sure and wrong. Lower is better.",
    write: number,
  },
};
const SPANS = [
  ["", "So far"],
  ["recent_", "Step by step"],
];
const WILD_EVENTS = 8;

export function learningCard(model, score) {
  const { title, note } = SCORES[score];
  const span = model.span ?? "";
  if (!model.curves[0]?.columns.tested.length) {
    return card(
      { title, note },
      noHistory(model.curves[0], "The lines start with the first event that is scored."),
    );
  }
  return card(
    {
      title,
      note,
      tools: switcher(`${title} over`, SPANS, span, (to) => choose(model, { span: to })),
    },
    chart(
      `${title} of the MLE, the MAP and what is served`,
      span,
      250,
      learning(model, score, span),
    ),
  );
}

function learning({ curves, figures: { drift_at: driftAt } }, score, span) {
  const x = curves[0].columns.tested;
  const sides = curves.map(({ group: { estimator }, columns }) => ({
    ...ESTIMATORS[estimator],
    tone: estimator,
    y: columns[span + score],
  }));
  const reading = ({ name, y }, at) => `${name} ${SCORES[score].write(y.at(at))}`;
  const hover = hovering(x, (at) => [
    `After ${counted(x[at], "event")}`,
    ...sides.map((side) => reading(side, at)),
  ]);
  const from = x.findIndex((tested) => tested >= Math.min(WILD_EVENTS, x.at(-1) / 4));
  const settled = sides.flatMap(({ y }) => y.slice(from));
  const drifted = driftAt !== null;
  // The first losses are a hundred times the last. plotly.js ranges a log axis by logarithms.
  const place = score === "accuracy" ? (value) => value : Math.log10;
  return {
    traces: sides.map(({ name, tone, y, style }) => line(x, y, tone, style, { name, ...hover })),
    ends: sides.map((side) => ({
      text: reading(side, -1),
      tone: side.tone,
      y: place(side.y.at(-1)),
    })),
    layout: {
      xaxis: logAxis(x, "labelled events"),
      yaxis:
        score === "accuracy"
          ? percentAxis(rangeOf(settled, [0, 1]))
          : {
              type: "log",
              range: rangeOf(settled.map(place)),
              tickformat: "~g",
              minorloglabels: "complete",
            },
      shapes: drifted
        ? [{ ...level(0, "bad"), xref: "x", x0: driftAt, x1: driftAt, yref: "paper", y1: 1 }]
        : [],
      // On a log axis, plotly.js places a label by the logarithm, and a shape by the value.
      annotations: drifted
        ? [label("Drift", "bad", { x: Math.log10(driftAt), xanchor: "right", yref: "paper", y: 1 })]
        : [],
    },
  };
}

export function reliabilityCard({ reliability: bins }) {
  const head = {
    title: "Is it as right as it is sure?",
    note: "On the dashed line, it is. Below, it is too sure. A larger dot holds more events.",
  };
  if (!bins.length)
    return card(head, waiting("The dots start with the first event that is scored."));
  const [x, y] = [bins.map((bin) => bin.confidence), bins.map((bin) => bin.accuracy)];
  const most = Math.max(...bins.map((bin) => bin.events));
  const range = [Math.min(bins[0].low, ...y, 0.5) - 0.04, 1.04];
  const dots = line(
    x,
    y,
    "served",
    {},
    {
      name: "served",
      mode: "lines+markers",
      marker: {
        color: colour("served"),
        opacity: 1,
        size: bins.map((bin) => 6 + 16 * Math.sqrt(bin.events / most)),
      },
      ...hovering(x, (at) => [
        counted(bins[at].events, "event"),
        `${rate(x[at])} sure`,
        `${rate(y[at])} right`,
      ]),
    },
  );
  return card(
    head,
    chart("Reliability diagram", "reliability", 320, {
      traces: [line([0, 1], [0, 1], "prior", { dash: "dash", width: 1.5 }), dots],
      layout: {
        xaxis: { ...percentAxis(range), title: "how sure the served answer was" },
        yaxis: { ...percentAxis(range), title: "how often it was right" },
      },
    }),
  );
}
