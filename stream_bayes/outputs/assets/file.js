// A saved page answers from what it holds, as server.js does from a server.

import { groupKey, holds, valueName, valuesOf } from "./format.js";
import { saved } from "./given.js";
import { found, sortedBy } from "./ordering.js";

const unpacked = ({ fields, values }) =>
  values.map((row) => Object.fromEntries(fields.map((field, at) => [field, row[at]])));

for (const figures of Object.values(saved?.figures ?? {})) {
  figures.rows = unpacked(figures.rows);
  if (figures.overall) figures.overall = unpacked(figures.overall);
}

const answer = (value) => ({ value, isOwn: true });

export const models = () => answer(saved.models);
export const overview = () => answer(saved.figures);
export const health = () => ({});
export const rejects = () => ({});

export function report(model, { experiment, group, search, sort, top, bottom, step }) {
  const figures = saved.figures[model];
  if (experiment !== undefined) {
    const own = (rows) => rows.filter((row) => row.group.experiment === experiment);
    const experiments = figures.experiments.filter((one) => one.experiment === experiment);
    if (!experiments.length) return { error: `there is no experiment "${experiment}".` };
    const anyones = new Set(figures.experiments.flatMap((one) => one.warnings));
    const isOwn = (warning) => experiments[0].warnings.includes(warning) || !anyones.has(warning);
    return answer({
      ...figures,
      experiments,
      warnings: figures.warnings.filter(isOwn),
      rows: own(figures.rows),
      overall: own(figures.overall),
    });
  }
  let rows = step ? unpacked(saved.steps[model]) : figures.rows;
  if (group) rows = rows.filter((row) => holds(group, row.group));
  if (sort && rows.length) {
    const field = sort in rows[0] ? null : sort in rows[0].group ? sort : sort.slice("by_".length);
    if (field !== null && !(field in rows[0].group)) {
      return { error: `sort: the rows have no field "${sort}".`, isRefused: true };
    }
    const value = (row) => (field === null ? row[sort] : row.group[field]);
    const isText = rows.some((row) => typeof value(row) === "string");
    const largest = sortedBy(rows, (row) => row.trials, -1);
    rows = sortedBy(largest, value, isText === Boolean(bottom) ? -1 : 1);
  }
  if (search) rows = found(rows, (row) => valuesOf(row.group).map(valueName), search);
  return answer({ ...figures, rows: rows.slice(0, top ?? bottom), matches: rows.length });
}

export function history(model, groups) {
  const keys = groups.map(groupKey);
  const curves = saved.curves[model].filter(
    (curve) => !keys.length || keys.includes(groupKey(curve.group)),
  );
  return curves.length ? answer(curves) : { error: "It was not saved with the page." };
}
