// A rate's groups and fitted priors, as tables. Where the page doesn't hold every group, the
// server ranks and searches them.

import { h } from "./dom.js";
import * as format from "./format.js";
import { parts } from "./given.js";
import * as server from "./server.js";
import { ask } from "./state.js";
import { ROWS_AT_A_TIME, figureColumn, groupColumns, memoryOf, table, textColumn } from "./table.js";
import { card } from "./widgets.js";

const FIGURES = Object.keys(parts.RateRow).filter(
  (field) => !["alpha", "beta", "posterior"].includes(field),
);
const SHOWN = {
  trials: {},
  successes: { minor: true },
  mle: {},
  map: {},
  low: { upper: "high", minor: true },
  prior_pull: { minor: true, heading: "prior's pull" },
  prior_weight: {},
};

const keyOf = (row) => format.groupKey(row.group);
const memoryFor = (model) => memoryOf(model, "groups", { by: 0, sign: 1 });

function columnsOf(figures, { extra }, rows = []) {
  const decimals = format.decimalsFor(rows);
  const shown = { ...SHOWN, ...(extra && { [extra]: {} }) };
  return [
    ...groupColumns(Object.keys(figures.rows[0].group)),
    ...Object.entries(shown).map(([field, options]) =>
      figureColumn("RateRow", field, { decimals, ...options }),
    ),
  ];
}

/** One row more than the table shows, which tells it that there are more. */
export async function fetchRanking(figures, model, prior) {
  const memory = memoryFor(model);
  const { field, isText } = columnsOf(figures, memory)[memory.by];
  const end = memory.sign > 0 === Boolean(isText) ? "top" : "bottom";
  const choice = {
    // A field of the group that has a figure's name is asked for with a prefix.
    sort: isText && field in parts.RateRow ? `by_${field}` : field,
    [end]: (memory.most ?? ROWS_AT_A_TIME) + 1,
    search: (memory.filter ?? "").slice(0, 500),
  };
  return (await server.ranking(model.name, choice, prior)).models[model.name].rows;
}

export function groupsCard(model) {
  const { figures, ranked } = model;
  const [memory, rows] = [memoryFor(model), ranked ?? figures.rows];
  const columns = columnsOf(figures, memory, rows);
  return card(
    { title: "Groups", note: noteOn(figures), tools: rankControl(figures, memory, columns) },
    table(memory, columns, rows, {
      keyOf,
      chosen: model.chosen,
      pick: (row) => ask(model, { chosen: keyOf(row) }),
      among: ranked && figures.groups,
    }),
  );
}

function noteOn({ groups, prior_weight_mean: weight, faded_share: faded }) {
  const overall =
    `Over ${format.counted(groups, "group")}, the prior's weight is ${format.weight(weight)} ` +
    `on average, and 5% or less in ${format.weight(faded)} of them. `;
  return `${groups > 1 && weight !== null ? overall : ""}Choose one to draw it above.`;
}

function rankControl(figures, memory, columns) {
  const current = columns[memory.by].isText ? "" : columns[memory.by].field;
  const onchange = ({ target: { value: field } }) => {
    const extra = field && !(field in SHOWN) ? field : null;
    const by = columnsOf(figures, { extra }).findLastIndex((column) => column.field === field);
    ask(memory, field ? { extra, by, sign: -1 } : { extra, by: 0, sign: 1 });
  };
  const option = (value, words) => h("option", { value }, words);
  return h(
    "label.rank",
    null,
    "Rank by",
    h(
      "select",
      { value: current, onchange },
      option("", "name"),
      FIGURES.map((field) => option(field, field.replaceAll("_", " "))),
    ),
  );
}

export function priorsCard(model) {
  const columns = [
    textColumn("pool", (prior) => prior.name),
    figureColumn("FittedPrior", "mean", { decimals: 2, heading: "rate" }),
    figureColumn("FittedPrior", "strength", {
      heading: "worth, in trials",
      cell: (prior) => format.number(prior.strength, 1),
    }),
    figureColumn("FittedPrior", "groups"),
  ];
  return card(
    { title: "Fitted priors", note: "A group starts from its pool's prior, or else that of all." },
    table(memoryOf(model, "priors"), columns, model.figures.priors, { isShort: true }),
  );
}
