// A kind of model that has no view of its own, shown as its figures are declared.

import { aboutCard } from "./about.js";
import { data } from "./data.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { kinds, parts } from "./given.js";
import { figureColumn, groupColumns, inAddress, table, textColumn } from "./table.js";
import { card, heading, notice, pending, tile, waiting } from "./widgets.js";

const MOST_ROWS = 1000;

export function plainView(model) {
  const answer = data.report(model.name, { rows: MOST_ROWS });
  const figures = answer.value;
  if (!figures) return [heading(model.name), pending(answer)];
  const kind = kinds[model.kind];
  return [
    heading(model.name),
    figures.warnings.map(notice),
    tiles(kind.report, figures),
    figures.events === 0 && waiting("No events yet."),
    figures.rows.length > 0 && rowsCard(kind, figures.rows),
    aboutCard(model, figures),
  ];
}

/** The single values that this kind reports, beyond what every kind does. */
function tiles(report, figures) {
  const own = Object.keys(parts[report])
    .filter((field) => !(field in parts.ModelReport))
    .filter((field) => figures[field] === null || typeof figures[field] !== "object")
    .map((field) => figureColumn(report, field))
    .map(({ heading: label, cell, meaning }) => tile("map", label, cell(figures), meaning));
  return own.length > 0 && h("div.tiles", null, own);
}

function rowsCard({ row: part, shown }, rows) {
  const declared = parts[part];
  const columns = (shown.length ? shown : Object.keys(declared)).map((column) => {
    const [field, upper] = format.listed(column);
    if (field in declared) return figureColumn(part, field, { upper });
    return textColumn(field, (row) => format.listed(row[field]).join(", "));
  });
  const groups = groupColumns(Object.keys(rows[0].group));
  const keyOf = (row) => format.groupKey(row.group);
  return card({ title: "Figures" }, table(inAddress(), [...groups, ...columns], rows, { keyOf }));
}
