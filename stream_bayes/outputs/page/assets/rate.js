// A rate: one group's picture, and a table to choose the group from.

import { h } from "./dom.js";
import { fadingCard } from "./fading.js";
import * as format from "./format.js";
import { fetchRanking, groupsCard, priorsCard } from "./groups.js";
import { priorCard, priorOf } from "./prior.js";
import * as server from "./server.js";
import { beliefCard } from "./shapes.js";
import { heading, tile, waiting } from "./widgets.js";

const keyOf = (row) => format.groupKey(row.group);

/** At first the largest group. It stays chosen when another overtakes it. */
function chosenRow({ rows }, model) {
  const row =
    [...rows, ...(model.lookedUp ?? []), ...(model.ranked ?? [])].find(
      (row) => keyOf(row) === model.chosen,
    ) ??
    rows.reduce((largest, row) => (row.trials > largest.trials ? row : largest), rows[0]);
  model.chosen = row && keyOf(row);
  return row;
}

/** A report has only the largest groups. The table's rows, and the chosen one, may be others. */
export async function fetchMore(figures, model, prior) {
  if (!figures.rows_left_out) return void Object.assign(model, { ranked: null, lookedUp: null });
  const ranked = await fetchRanking(figures, model, prior);
  let lookedUp = [];
  // A row may be chosen while the server answers.
  const isKnown = (key) => [...figures.rows, ...ranked, ...lookedUp].map(keyOf).includes(key);
  while (model.chosen && !isKnown(model.chosen)) {
    const group = JSON.parse(model.chosen);
    const { rows } = await server.estimates(model.name, [group], prior);
    lookedUp = [{ ...rows[0], group }];
  }
  Object.assign(model, { ranked, lookedUp });
}

/** The table ranks all groups, so it is no news that the report leaves some out. */
export const warnings = ({ warnings, rows_left_out }) =>
  rows_left_out ? warnings.slice(0, -1) : warnings;

export function groups(figures, model) {
  const row = chosenRow(figures, model);
  return row && [row.group];
}

export function show(model) {
  const row = chosenRow(model.figures, model);
  if (!row) return waiting("No events yet. The picture starts with the first one.");
  const name = format.groupName(row.group);
  const { window: span, half_life: halfLife } = model.figures;
  const notes = [
    span && `From ${clock(span.start)} to ${clock(span.end)} UTC`,
    halfLife && `Trials count half after ${halfLife}`,
  ];
  return [
    heading(model.name, name, notes.filter(Boolean).join(". ")),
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
    model.figures.priors.length > 0 && priorsCard(model),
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

