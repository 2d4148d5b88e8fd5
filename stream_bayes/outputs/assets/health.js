// How the worker is doing: speed, lag, and the events that it set aside.

import { area, chart, line } from "./chart.js";
import { data } from "./data.js";
import { h } from "./dom.js";
import { count, moment, number } from "./format.js";
import { timeAxis } from "./scales.js";
import { column, figureColumn, inMemory, table, textColumn } from "./table.js";
import { card, heading, notice, tile } from "./widgets.js";

const named = (all) => Object.entries(all).map(([name, figures]) => ({ ...figures, name }));

function total(sources, field) {
  const known = Object.values(sources).filter((source) => source[field] !== null);
  return known.length ? known.reduce((sum, source) => sum + source[field], 0) : null;
}

export function healthView() {
  const [sources, overview] = [data.health().value?.sources, data.overview(true).value];
  const models = named(overview ?? {});
  const rejects = data.rejects().value ?? withoutPlaces(models);
  return [
    named(sources ?? {}).map(({ name, problem }) => problem && notice(`${name}: ${problem}`)),
    heading("Health"),
    h(
      "div.tiles",
      null,
      sources && [
        tile(
          "map",
          "Events a second",
          count(total(sources, "events_per_second")),
          "read by this worker",
        ),
        tile("mle", "Lag", count(total(sources, "lag")), "records, or a file's bytes, to go"),
      ],
      overview &&
        tile(
          rejects.events ? "warn" : "ink",
          "Rejected",
          `${rejects.is_exact ? "" : "≥ "}${count(rejects.events)}`,
          "events, each counted once",
        ),
    ),
    rejects.reasons.length > 0 && rejectsCard(rejects),
    sources && [
      h(
        "div.halves",
        null,
        pulseCard("Events a second", "events_per_second", "map"),
        pulseCard("Lag", "lag", "mle"),
      ),
      sourcesCard(sources),
    ],
    overview && modelsCard(models),
  ];
}

/** From a report alone, which doesn't say whether two models rejected the same event. */
function withoutPlaces(models) {
  return {
    events: Math.max(0, ...models.map((model) => model.rejected)),
    is_exact: models.filter((model) => model.rejected).length <= 1,
    reasons: models.flatMap(({ name: model, rejects }) =>
      Object.entries(rejects).map(([reason, events]) => ({ model, reason, events })),
    ),
  };
}

function pulseCard(title, field, tone) {
  const x = data.pulse.map((sample) => sample.time);
  const y = data.pulse.map((sample) => total(sample.sources, field));
  return card(
    { title, note: "While this page has been open." },
    chart(title, 190, {
      x: timeAxis([Math.min(x[0], x.at(-1) - 60e6), x.at(-1)]),
      y: { range: [0, 1.1 * Math.max(5, ...y)] },
      marks: [area(x, y, tone), line(x, y, tone)],
      hover: { x, describe: (at) => [`${moment(x[at])} UTC`, count(y[at])] },
    }),
  );
}

function sourcesCard(sources) {
  const columns = [
    textColumn("source", (row) => row.name),
    textColumn("read by", (row) => row.models.join(", ")),
    column(
      "events a second",
      (row) => row.events_per_second,
      (row) => number(row.events_per_second, 1),
    ),
    column(
      "lag",
      (row) => row.lag,
      (row) => count(row.lag),
    ),
  ];
  return card({ title: "Sources" }, table(inMemory("sources"), columns, named(sources)));
}

function modelsCard(models) {
  const columns = [
    textColumn("model", (row) => row.name),
    ...["events", "rejected", "skipped", "duplicates", "late"].map((field, at) =>
      figureColumn("ModelReport", field, { minor: at > 2 }),
    ),
  ];
  return card({ title: "What became of the events" }, table(inMemory("models"), columns, models));
}

function rejectsCard({ reasons }) {
  const field = (row) => (row.field ? h("code", null, row.field) : "the whole record");
  const place = (row) => (row.kept ? `${row.partition} at ${row.position}` : "no longer kept");
  const isLocated = "kept" in reasons[0];
  const columns = [
    textColumn("reason", (row) => row.reason),
    textColumn("model", (row) => row.model),
    column(
      "events",
      (row) => row.events,
      (row) => count(row.events),
    ),
    isLocated && textColumn("field", (row) => row.field, field),
    isLocated && textColumn("the oldest is in", place),
  ];
  return card(
    {
      title: "Why events were rejected",
      note: "stream-bayes rejects CONFIG writes them out, to mend.",
    },
    table(inMemory("rejects"), columns.filter(Boolean), reasons, { isStacked: true }),
  );
}
