// The picture: the MLE and the MAP meeting as trials grow, above the prior's falling weight.

import { band, chart, hovering, label, level, line, percentAxis, rangeOf, tint } from "./chart.js";
import { count, counted, decimalsFor, groupKey, moment, rate, weight } from "./format.js";
import { priorOf } from "./prior.js";
import { historyOf, noHistory, progress } from "./progress.js";
import { card } from "./widgets.js";

const WILD_TRIALS = 8;
const WEIGHT_TOP = 0.2;

export function fadingCard(model, row, { title, noun, height }) {
  const note =
    "The MLE follows the data alone. The MAP starts at the prior, then the data take over.";
  const drawn = historyOf(model, row);
  if (!drawn?.columns.trials?.at(-1)) {
    return card({ title, note }, noHistory(drawn, `The lines start with the first ${noun}.`));
  }
  const { trials: counts, time: times } = drawn.columns;
  // Where old trials lose weight, their count can fall, and only time runs one way.
  const along = model.figures.half_life
    ? { ...progress({}, "", { counts, times, start: "time" }), control: null }
    : progress(model, "fadingScale", { counts, times, noun: `${noun}s` });
  return card(
    { title, note, tools: along.control },
    chart(
      `MLE, MAP and the prior's weight, as ${noun}s grow`,
      groupKey(drawn.row.group) + along.scale,
      height,
      figure(drawn, along, noun),
    ),
  );
}

function figure({ row, columns }, { x, axis, scale }, noun) {
  const { mle, map, low, high, trials, successes, time, prior_weight: weights } = columns;
  const [peak, decimals] = [priorOf(row)?.rate ?? null, decimalsFor([row])];
  const write = (value) => rate(value, decimals);
  const hover = hovering(x, (at) => [
    time && `${moment(time[at])} UTC`,
    `${count(successes[at])} of ${counted(trials[at], noun)}`,
    `MLE ${write(mle[at])}`,
    `MAP ${write(map[at])} (${write(low[at])} – ${write(high[at])})`,
    `Prior's weight ${weight(weights[at])}`,
  ]);
  const weighed = weights.at(-1) !== null;
  const lower = { yref: "y2", xref: "paper", xanchor: "left" };
  return {
    traces: [
      ...band(x, low, high, "map"),
      line(x, map, "map", { width: 3 }, { name: "MAP", ...hover }),
      line(x, mle, "mle", { width: 1.75 }, { name: "MLE" }),
      weighed &&
        line(
          x,
          weights,
          "prior",
          {},
          {
            name: "weight",
            yaxis: "y2",
            fill: "tozeroy",
            fillcolor: tint("prior", 0.2),
            ...hover,
          },
        ),
    ].filter(Boolean),
    ends: [
      { text: `MLE ${write(mle.at(-1))}`, tone: "mle", y: mle.at(-1) },
      { text: `MAP ${write(map.at(-1))}`, tone: "map", y: map.at(-1) },
      { text: `Prior ${rate(peak)}`, tone: "prior", y: peak },
    ],
    layout: {
      xaxis: { ...axis, anchor: weighed ? "y2" : "y" },
      yaxis: {
        ...percentAxis(rangeOf(worthSeeing(columns, peak, scale), [0, 1])),
        domain: [weighed ? WEIGHT_TOP + 0.1 : 0, 1],
      },
      shapes: peak === null ? [] : [level(peak, "prior")],
      ...(weighed && {
        yaxis2: {
          ...percentAxis([0, 1.04]),
          domain: [0, WEIGHT_TOP],
          dtick: 0.5,
          fixedrange: true,
        },
        annotations: [
          label("The prior's weight in the MAP", "prior", {
            ...lower,
            x: 0,
            y: 1,
            yanchor: "bottom",
            yshift: 3,
          }),
          label(weight(weights.at(-1)), "prior", { ...lower, x: 1, y: weights.at(-1), xshift: 4 }),
        ],
      }),
    },
  };
}

/** The first few trials swing from 0% to 100%, and would flatten all that follows. */
function worthSeeing({ trials, mle, map, low, high }, peak, scale) {
  const last = trials.at(-1);
  const settled = scale === "log" ? Math.min(WILD_TRIALS, last / 4) : last / 25;
  const from = trials.findIndex((count) => count >= settled);
  const later = [...mle.slice(from), ...map.slice(from), low.at(-1), high.at(-1)];
  if (scale !== "log") return later;
  const needed = [peak, ...map, ...later].filter(Number.isFinite);
  const [least, most] = [Math.min(...needed), Math.max(...needed)];
  const isNear = (value) => value > least - (most - least) && value < most + (most - least);
  return [...needed, ...[...mle, ...low, ...high].filter(isNear)];
}
