// An arm's difference from its control, with the interval closing in as users arrive.

import { band, chart, level, line } from "./chart.js";
import { verdictLook } from "./decisions.js";
import { clamp, counted, isShare, moment, writersFor } from "./format.js";
import { noHistory, progress } from "./progress.js";
import { rangeOf } from "./scales.js";
import { card } from "./widgets.js";

const HEIGHT = 300;
const MARGINS_SHOWN = 2.5;

export function differenceCard(row, control, history, isBlocked) {
  const trust = isBlocked
    ? "A check has failed, so this may be bias."
    : "The band holds however often you look.";
  const subject =
    control && control !== row
      ? `${row.group.variant} minus ${control.group.variant}`
      : "The difference";
  const head = {
    title: `${subject}, as users arrive`,
    note: `${isShare(row) ? "In percentage points. " : ""}${trust}`,
  };
  const columns = history.value?.[0].columns;
  if (!Number.isFinite(columns?.difference_low?.at(-1))) {
    // The sentence above says why there is no difference yet.
    return history.value ? null : card(head, noHistory(history));
  }
  const { trials: counts, time: times } = columns;
  const along = progress("difference", {
    counts,
    times,
    noun: "users of the variant",
    start: "time",
  });
  const { tone } = verdictLook(row, isBlocked);
  return card(
    { ...head, tools: along.control },
    chart(
      "The difference and its interval",
      HEIGHT,
      figure(row, columns, along, tone === "idle" ? "map" : tone),
    ),
  );
}

function figure(row, columns, { x, axis }, tone) {
  const unit = isShare(row) ? 100 : 1;
  // The interval is cut to what is possible, as the tables' is.
  const cut = (end, beyond) => (Math.abs(row[end] - row[beyond]) > 1e-9 ? row[end] : null);
  const bound = isShare(row) ? 1 : Infinity;
  const limits = [
    cut("possible_low", "difference_low") ?? -bound,
    cut("possible_high", "difference_high") ?? bound,
  ];
  const [middle, low, high] = [
    columns.difference,
    columns.difference_low,
    columns.difference_high,
  ].map((values) =>
    values.map((value) => (value === null ? null : unit * clamp(value, ...limits))),
  );
  const { gap } = writersFor([row]);
  const write = (value) => gap(value === null ? null : value / unit);
  const describe = (at) => [
    columns.time && `${moment(columns.time[at])} UTC`,
    counted(columns.trials[at], "user"),
    `Difference ${write(middle[at])}`,
    low[at] !== null && `from ${write(low[at])} to ${write(high[at])}`,
  ];
  // The first intervals span everything, so the scale is set by the last.
  const reach = (MARGINS_SHOWN * (high.at(-1) - low.at(-1))) / 2;
  const range = rangeOf(
    [0, middle.at(-1) - reach, middle.at(-1) + reach],
    limits.map((end) => unit * end),
  );
  const [above, below] = row.better === "higher" ? ["better", "worse"] : ["worse", "better"];
  return {
    x: axis,
    y: { range },
    marks: [
      band(x, low, high, tone),
      level(0, "idle"),
      line(x, middle, tone, { name: "difference", width: 2.5 }),
    ],
    ends: [
      ...[high, middle, low].map((side) => ({ text: write(side.at(-1)), tone, y: side.at(-1) })),
      { text: "Same", tone: "idle", y: 0 },
      { text: `↑ ${above}`, tone: "idle", y: range[1] },
      { text: `↓ ${below}`, tone: "idle", y: range[0] },
    ],
    hover: { x, describe },
  };
}
