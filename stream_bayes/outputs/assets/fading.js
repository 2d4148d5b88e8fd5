// The picture: the MLE and the MAP meeting as trials grow, above the prior's falling weight.

import { area, band, chart, level, line, roomFor } from "./chart.js";
import { count, counted, isShare, moment, priorRate, weight, writersFor } from "./format.js";
import { noHistory, progress } from "./progress.js";
import { rangeOf, timeAxis } from "./scales.js";
import { card } from "./widgets.js";

const WILD_TRIALS = 8;

/** A prior without a peak has no weight, so nothing fades. */
export const hasNoWeight = (row) => row.prior_weight === 0;

/** `byTime` is for counts that can fall, as old trials lose weight: only time runs one way. */
export function fadingCard(row, history, { noun, byTime, ...named }) {
  const [title, note] = hasNoWeight(row)
    ? [`The estimate as ${noun}s grow`, "The band is its 95% interval."]
    : [named.title, "The MLE follows the data alone. The MAP starts at the prior, then the data take over."];
  const columns = history.value?.[0].columns;
  if (!columns?.trials?.some(Boolean)) {
    return card({ title, note }, noHistory(history, `The lines start with the first ${noun}.`));
  }
  const { mle, map, low, high, trials, successes, time, prior_weight: weights } = columns;
  const { x, axis, scale, control } =
    byTime && time
      ? { x: time, axis: timeAxis(time) }
      : progress("fading", { counts: trials, times: time, noun: `${noun}s` });
  const [peak, write] = [row.prior_rate, writersFor([row]).level];
  const describe = (at) => [
    time && `${moment(time[at])} UTC`,
    `${isShare(row) ? `${count(successes[at])} of ` : ""}${counted(trials[at], noun)}`,
    `MLE ${write(mle[at])}`,
    `MAP ${write(map[at])} (${write(low[at])} – ${write(high[at])})`,
    isWeighed && `Prior's weight ${weight(weights[at])}`,
  ];
  const ends = [
    { text: `MLE ${write(mle.at(-1))}`, tone: "mle", y: mle.at(-1) },
    { text: `MAP ${write(map.at(-1))}`, tone: "map", y: map.at(-1) },
    { text: `Prior ${(isShare(row) ? priorRate : write)(peak)}`, tone: "prior", y: peak },
  ];
  const shared = { right: roomFor(ends), hover: { x, describe } };
  const isWeighed = weights.at(-1) !== null && !hasNoWeight(row);
  const seen = worthSeeing(columns, peak, scale);
  return card(
    { title, note, tools: control },
    chart(`MLE and MAP, as ${noun}s grow`, isWeighed ? 290 : 420, {
      ...shared,
      x: { ...axis, isHidden: isWeighed },
      y: isShare(row)
        ? { kind: "percent", range: rangeOf(seen, [0, 1]) }
        : { range: rangeOf(seen) },
      marks: [
        band(x, low, high, "map"),
        peak !== null && level(peak, "prior"),
        line(x, map, "map", { name: "MAP", width: 3 }),
        line(x, mle, "mle", { name: "MLE", width: 1.75 }),
      ],
      ends,
    }),
    isWeighed &&
      chart("The prior's weight", 136, {
        ...shared,
        x: axis,
        y: { kind: "percent", range: [0, 1] },
        marks: [area(x, weights, "prior"), line(x, weights, "prior", { name: "weight" })],
        flags: [{ text: "The prior's weight in the MAP", tone: "prior", x: axis.range[0] }],
        ends: [{ text: weight(weights.at(-1)), tone: "prior", y: weights.at(-1) }],
      }),
  );
}

/** The first few trials swing from 0% to 100%, and would flatten all that follows. */
function worthSeeing({ trials, mle, map, low, high }, peak, scale) {
  const last = trials.at(-1);
  const settled = scale === "log" ? Math.min(WILD_TRIALS, last / 4) : last / 25;
  const from = trials.findIndex((count) => count >= settled);
  const later = [...mle.slice(from), ...map.slice(from), low.at(-1), high.at(-1)];
  if (scale !== "log") return later;
  const needed = [peak, ...(peak === null ? [] : map), ...later].filter(Number.isFinite);
  const [least, most] = [Math.min(...needed), Math.max(...needed)];
  const isNear = (value) => value > least - (most - least) && value < most + (most - least);
  return [...needed, ...[...mle, ...low, ...high].filter(isNear)];
}
