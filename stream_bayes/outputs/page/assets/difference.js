// An arm's difference from its control, with the interval closing in as users arrive.

import { band, chart, hovering, level, line, rangeOf } from "./chart.js";
import { clamp, counted, decimalsFor, groupKey, moment, points } from "./format.js";
import { historyOf, noHistory, progress } from "./progress.js";
import { isControl, toneOf } from "./verdicts.js";
import { card } from "./widgets.js";

const HEIGHT = 300;
const MARGINS_SHOWN = 2.5;

export function differenceCard(model, chosen, control, subject) {
  const trust =
    chosen.verdict === "blocked"
      ? "The split is broken, so this may be bias."
      : "The band holds however often you look.";
  const head = {
    title:
      isControl(control) && control !== chosen
        ? `${chosen.group.variant} minus ${control.group.variant}, as users arrive`
        : "The difference, as users arrive",
    note: `${subject}, in percentage points. ${trust}`,
  };
  const drawn = historyOf(model, chosen);
  if (!drawn?.columns.difference_low?.some((end) => end !== null)) {
    return card(
      head,
      noHistory(drawn, "The line starts once both arms have mature users, and one has converted."),
    );
  }
  const { row, columns } = drawn;
  const along = progress(model, "differenceScale", {
    counts: columns.trials,
    times: columns.time,
    noun: "users of the variant",
    start: "time",
  });
  return card(
    { ...head, tools: along.control },
    chart(
      "The difference and its interval",
      groupKey(row.group) + along.scale,
      HEIGHT,
      figure(drawn, along),
    ),
  );
}

function figure({ row, columns }, { x, axis }) {
  const inPoints = (values) =>
    values.map((value) => (value === null ? null : 100 * clamp(value, -1, 1)));
  const [middle, low, high] = [
    columns.difference,
    columns.difference_low,
    columns.difference_high,
  ].map(inPoints);
  const write = (value) => points(value === null ? null : value / 100, decimalsFor([row]));
  const tone = toneOf(row) === "idle" ? "map" : toneOf(row);
  const hover = hovering(x, (at) => [
    columns.time && `${moment(columns.time[at])} UTC`,
    counted(columns.trials[at], "user"),
    `Difference ${write(middle[at])}`,
    low[at] !== null && `from ${write(low[at])} to ${write(high[at])}`,
  ]);
  // The first intervals span everything, so the scale is set by the last.
  const reach = (MARGINS_SHOWN * (high.at(-1) - low.at(-1))) / 2;
  const range = rangeOf([0, middle.at(-1) - reach, middle.at(-1) + reach], [-100, 100]);
  const [above, below] = row.better === "higher" ? ["better", "worse"] : ["worse", "better"];
  return {
    traces: [
      ...band(x, low, high, tone),
      line(x, middle, tone, { width: 2.5 }, { name: "difference", ...hover }),
    ],
    ends: [
      ...[high, middle, low].map((side) => ({ text: write(side.at(-1)), tone, y: side.at(-1) })),
      { text: "Same", tone: "muted", y: 0 },
      { text: `↑ ${above}`, tone: "muted", y: range[1] },
      { text: `↓ ${below}`, tone: "muted", y: range[0] },
    ],
    layout: {
      xaxis: axis,
      yaxis: { range, nticks: 7 },
      shapes: [level(0, "muted")],
    },
  };
}
