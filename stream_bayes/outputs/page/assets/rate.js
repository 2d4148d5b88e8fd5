// A rate: one group's picture, and a table to choose the group from.

import { h } from "./dom.js";
import { fadingCard } from "./fading.js";
import * as format from "./format.js";
import { priorCard, priorOf } from "./prior.js";
import { beliefCard } from "./shapes.js";
import { ask } from "./state.js";
import { figureColumn, groupColumns, memoryOf, table } from "./table.js";
import { card, heading, tile, waiting } from "./widgets.js";

const keyOf = (row) => format.groupKey(row.group);

/** At first the largest group. It stays chosen when another overtakes it. */
function chosenRow({ rows }, model) {
  const row =
    rows.find((row) => keyOf(row) === model.chosen) ??
    rows.reduce((largest, row) => (row.trials > largest.trials ? row : largest), rows[0]);
  model.chosen = row && keyOf(row);
  return row;
}

export function groups(figures, model) {
  const row = chosenRow(figures, model);
  return row && [row.group];
}

export function show(model) {
  const row = chosenRow(model.figures, model);
  if (!row) return waiting("No events yet. The picture starts with the first one.");
  const name = format.groupName(row.group);
  const { window: span } = model.figures;
  return [
    heading(model.name, name, span && `From ${clock(span.start)} to ${clock(span.end)} UTC`),
    tiles(row),
    h(
      "div.columns",
      null,
      fadingCard(model, row, {
        title: "The prior fades as trials grow",
        noun: "trial",
        height: 440,
      }),
      h("div.stack", null, priorCard(model, row, "trial"), beliefCard(row)),
    ),
    Object.keys(row.group).length > 0 && groupsCard(model),
  ];
}

const clock = (time) => format.moment(Date.parse(time) * 1000);

function tiles(row) {
  const [prior, decimals] = [priorOf(row), format.decimalsFor([row])];
  const write = (value) => format.rate(value, decimals);
  const fade = row.trials_to_fade;
  return h(
    "div.tiles",
    null,
    tile(
      "prior",
      "Prior · before any data",
      prior ? format.rate(prior.rate) : "Discrete",
      prior && `worth ${format.counted(Math.round(prior.strength), "trial")}`,
    ),
    tile(
      "mle",
      "MLE · the data alone",
      write(row.mle),
      `${format.count(row.successes)} of ${format.counted(row.trials, "trial")}`,
    ),
    tile(
      "map",
      "MAP · both together",
      write(row.map),
      row.low !== null && `95% interval ${write(row.low)} – ${write(row.high)}`,
    ),
    tile(
      "prior",
      "Prior's weight",
      format.weight(row.prior_weight),
      fade !== null &&
        (fade ? `5% after ${format.counted(fade, "more trial")}` : "the data have taken over"),
    ),
  );
}

function groupsCard(model) {
  const { rows } = model.figures;
  const decimals = format.decimalsFor(rows);
  const column = (field, options) => figureColumn("RateRow", field, { decimals, ...options });
  const columns = [
    ...groupColumns(Object.keys(rows[0].group)),
    column("trials"),
    column("successes", { minor: true }),
    column("mle"),
    column("map"),
    column("low", { upper: "high", minor: true }),
    column("prior_pull", { minor: true, heading: "prior's pull" }),
    column("prior_weight"),
  ];
  return card(
    { title: "Groups", note: "Choose one to draw it above." },
    table(memoryOf(model, "groups", { by: 0, sign: 1 }), columns, rows, {
      keyOf,
      chosen: model.chosen,
      pick: (row) => ask(model, { chosen: keyOf(row) }),
    }),
  );
}
