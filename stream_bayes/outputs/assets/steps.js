// One group over a past period, step by step.

import { band, chart, line } from "./chart.js";
import { count, counted, decimalsFor, microseconds, moment, writersFor } from "./format.js";
import { rangeOf, timeAxis } from "./scales.js";
import { figureColumn, inMemory, table, textColumn } from "./table.js";
import { card, pending, waiting } from "./widgets.js";

export function stepsCard(answer, step) {
  const head = {
    title: `In steps of ${step}`,
    note: "Each step has its own counts, and the same prior.",
  };
  const rows = answer.value?.rows;
  if (!rows?.length) return card(head, rows ? waiting("No step has a trial.") : pending(answer));
  const x = rows.map((row) => microseconds(row.start));
  const [mle, map, low, high] = ["mle", "map", "low", "high"].map((field) =>
    rows.map((row) => row[field]),
  );
  const rate = writersFor(rows).level;
  const describe = (at) => [
    `From ${moment(x[at])} UTC`,
    `${count(rows[at].successes)} of ${counted(rows[at].trials, "trial")}`,
    `MLE ${rate(mle[at])}`,
    `MAP ${rate(map[at])} (${rate(low[at])} – ${rate(high[at])})`,
  ];
  const decimals = decimalsFor(rows);
  const figure = (field, options) => figureColumn("RateRow", field, { decimals, ...options });
  const columns = [
    textColumn(
      "from, UTC",
      (row) => row.start,
      (row) => moment(row.start),
    ),
    figure("trials"),
    figure("successes", { minor: true }),
    figure("mle"),
    figure("map"),
    figure("low", { upper: "high", minor: true }),
    figure("prior_weight"),
  ];
  return card(
    head,
    chart("The MLE and the MAP of each step", 280, {
      x: timeAxis(x),
      y: { kind: "percent", range: rangeOf([...mle, ...low, ...high], [0, 1]) },
      marks: [
        band(x, low, high, "map"),
        line(x, map, "map", { name: "MAP", width: 3 }),
        line(x, mle, "mle", { name: "MLE", width: 1.75 }),
      ],
      ends: [
        { text: `MLE ${rate(mle.at(-1))}`, tone: "mle", y: mle.at(-1) },
        { text: `MAP ${rate(map.at(-1))}`, tone: "map", y: map.at(-1) },
      ],
      hover: { x, describe },
    }),
    table(inMemory("steps"), columns, rows, { isShort: true }),
  );
}
