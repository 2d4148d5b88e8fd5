// How the worker is doing: speed, lag, and the events that it set aside.

import { chart, hovering, line, tint } from "./chart.js";
import { h } from "./dom.js";
import { count, moment, number, rate } from "./format.js";
import { state } from "./state.js";
import { figureColumn, memoryOf, table, textColumn } from "./table.js";
import { card, heading, notice, tile } from "./widgets.js";

const sum = (values) => values.reduce((total, value) => total + value, 0);

export const rejectsIn = (models) => sum(models.map(([, model]) => model.rejected));

function total(sources, field) {
  const known = Object.values(sources).filter((source) => source[field] !== null);
  return known.length ? sum(known.map((source) => source[field])) : null;
}

export function healthView() {
  const models = Object.entries(state.report?.models ?? {});
  const sources = state.health?.sources;
  const [events, rejected] = [sum(models.map(([, model]) => model.events)), rejectsIn(models)];
  return [
    Object.entries(sources ?? {}).map(
      ([name, { problem }]) => problem && notice(`${name}: ${problem}`),
    ),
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
      state.report && [
        tile("ink", "Counted", count(events), "by all models together"),
        tile(
          "ink",
          "Rejected",
          count(rejected),
          rejected > 0 && `${rate(rejected / (events + rejected))} of events`,
        ),
      ],
    ),
    sources && [
      h(
        "div.halves",
        null,
        pulseCard("Events a second", "events_per_second", "map"),
        pulseCard("Lag", "lag", "mle"),
      ),
      sourcesCard(sources),
    ],
    state.report && h("div.halves", null, modelsCard(models), rejectsCard(models)),
  ];
}

function pulseCard(title, field, tone) {
  const x = state.pulse.map((sample) => new Date(sample.time / 1000).toISOString());
  const y = state.pulse.map((sample) => total(sample.sources, field));
  const last = state.pulse.at(-1).time;
  const hover = hovering(x, (at) => [`${moment(state.pulse[at].time)} UTC`, count(y[at])]);
  return card(
    { title, note: "While this page has been open." },
    chart(title, field, 190, {
      traces: [line(x, y, tone, {}, { fill: "tozeroy", fillcolor: tint(tone, 0.15), ...hover })],
      layout: {
        xaxis: {
          type: "date",
          title: "time, UTC",
          range: [Math.min(state.pulse[0].time, last - 60e6), last + 1e6].map(moment),
          tickformat: "%H:%M:%S",
          nticks: 5,
          showgrid: false,
        },
        yaxis: { range: [0, 1.1 * Math.max(5, ...y)], nticks: 5 },
      },
    }),
  );
}

function sourcesCard(sources) {
  const figure = (heading, field, write) => ({
    heading,
    value: (row) => row[field],
    cell: (row) => write(row[field]),
  });
  const columns = [
    textColumn("source", (row) => row.name),
    textColumn("read by", (row) => row.models.join(", ")),
    figure("events a second", "events_per_second", (speed) => number(speed, 1)),
    figure("lag", "lag", count),
  ];
  return card(
    { title: "Sources" },
    table(memoryOf(state, "sources"), columns, named(Object.entries(sources))),
  );
}

function modelsCard(models) {
  const columns = [
    textColumn("model", (row) => row.name),
    ...["events", "rejected", "skipped", "duplicates", "late"].map((field, at) =>
      figureColumn("ModelReport", field, { minor: at > 2 }),
    ),
  ];
  return card(
    { title: "What became of the events" },
    table(memoryOf(state, "models"), columns, named(models)),
  );
}

function rejectsCard(models) {
  const rows = models.flatMap(([name, { rejects }]) =>
    Object.entries(rejects).map(([reason, events]) => ({ name, reason, events })),
  );
  const columns = [
    textColumn("model", (row) => row.name),
    textColumn("reason", (row) => row.reason),
    { heading: "events", value: (row) => row.events, cell: (row) => count(row.events) },
  ];
  return card(
    {
      title: "Why events were rejected",
      note: rows.length ? "stream-bayes rejects CONFIG lists them." : "None was.",
    },
    rows.length > 0 && table(memoryOf(state, "rejects", { by: 2, sign: -1 }), columns, rows),
  );
}

const named = (entries) => entries.map(([name, figures]) => ({ ...figures, name }));
