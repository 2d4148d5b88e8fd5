// A kind of model that has no view of its own: a table of its rows.

import { NOTHING, groupKey } from "./format.js";
import { groupColumns, memoryOf, table } from "./table.js";
import { card, waiting } from "./widgets.js";

export function show(model) {
  const { rows, kind } = model.figures;
  if (!rows.length) return waiting("No events yet.");
  const fields = new Set(rows.flatMap(Object.keys));
  fields.delete("group");
  const columns = [...fields].map((field) => ({
    heading: field.replaceAll("_", " "),
    isText: rows.some((row) => typeof (row[field] ?? 0) !== "number"),
    value: (row) => row[field] ?? null,
    cell: (row) => written(row[field] ?? NOTHING),
  }));
  return card(
    { title: model.name, note: kind },
    table(
      memoryOf(model, "rows"),
      [...groupColumns(Object.keys(rows[0].group)), ...columns],
      rows,
      {
        keyOf: (row) => groupKey(row.group),
      },
    ),
  );
}

function written(value) {
  if (typeof value === "string") return value;
  if (typeof value !== "number") return JSON.stringify(value);
  return value.toLocaleString(
    "en-US",
    Number.isInteger(value) ? {} : { maximumSignificantDigits: 4 },
  );
}
