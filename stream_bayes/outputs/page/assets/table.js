// Tables of a report's parts, headed and written as their figures are declared.

import { h } from "./dom.js";
import * as format from "./format.js";
import { parts } from "./given.js";
import { ask, choose } from "./state.js";
import { bar } from "./widgets.js";

const FILTER_FROM = 12;
export const ROWS_AT_A_TIME = 200;
const byName = new Intl.Collator("en", { numeric: true }).compare;

// A column has a `heading`, `value(row)` to sort by, and optionally `cell(row)`, `meaning`,
// `field`, `isText`, `isCentred`, and `minor` if a narrow screen can do without it.

export const textColumn = (heading, value, cell) => ({ heading, value, cell, isText: true });

export const groupColumns = (fields) =>
  fields.map((field) => ({
    ...textColumn(field, (row) => format.valueName(row.group[field])),
    field,
  }));

/** The column of a declared figure, or of an interval if `upper` names its other end. */
export function figureColumn(part, field, { upper, decimals = 1, ...rest } = {}) {
  const { meaning, unit, heading } = parts[part][field];
  const write = (value) => format[unit](value, unit === "number" ? 3 : decimals);
  const cell = (row) => {
    if (row[field] === null) return format.NOTHING;
    if (upper) return `${write(row[field])} ${unit === "rate" ? "–" : "to"} ${write(row[upper])}`;
    if (unit === "weight") return [bar(row[field]), h("span.share", null, write(row[field]))];
    return write(row[field]);
  };
  const value = (row) => row[field];
  const isText = unit === "word";
  const words = heading ?? field.replaceAll("_", " ");
  return { field, heading: words, meaning, value, cell, isText, ...rest };
}

/**
 * `memory` keeps the order and the filter. With `pick`, a row can be chosen. With `among`, the
 * server has ranked and searched that many rows, and these are the first.
 */
export function table(memory, columns, rows, { keyOf, chosen, pick, isShort, among } = {}) {
  const shown = among
    ? rows
    : sorted(filtered(rows, columns, memory.filter), columns[memory.by], memory.sign);
  const [count, change] = [among || rows.length, among ? ask : choose];
  const most = memory.most ?? ROWS_AT_A_TIME;
  const line = (row) => {
    const key = keyOf?.(row);
    const isChosen = pick && key === chosen;
    const cells = columns.map((column) => (column.cell ?? column.value)(row));
    if (pick) cells[0] = h("button", { type: "button", "aria-pressed": isChosen }, cells[0]);
    return h(
      "tr",
      { key, class: isChosen && "chosen", onclick: pick && (() => pick(row)) },
      cells.map((cell, at) => h("td", { class: classesOf(columns[at]) }, cell)),
    );
  };
  return [
    (count >= FILTER_FROM * (isShort ? 2 : 1) || Boolean(memory.filter)) &&
      h("input.filter", {
        type: "search",
        placeholder: `Find among ${format.count(count)}`,
        "aria-label": "Find rows",
        value: memory.filter ?? "",
        oninput: (event) => change(memory, { filter: event.target.value }),
      }),
    h(
      "div.scroller",
      { class: isShort && "short" },
      h(
        "table",
        { class: pick && "pickable", onkeydown: pick && moveFocus },
        h(
          "thead",
          null,
          h(
            "tr",
            null,
            columns.map((column, at) => head(memory, column, at, change)),
          ),
        ),
        h("tbody", null, shown.slice(0, most).map(line)),
      ),
      shown.length > most &&
        h(
          "button.secondary.more",
          { type: "button", onclick: () => change(memory, { most: most + ROWS_AT_A_TIME }) },
          among ? "Show more" : `Show more of the ${format.count(shown.length)}`,
        ),
    ),
    count > 0 && !shown.length && h("p.note", null, "No row has that in its name."),
  ];
}

/** What a table remembers, kept under a name in a model's state. */
export const memoryOf = (owner, name, start = {}) => ((owner.tables ??= {})[name] ??= start);

function head(memory, column, at, change) {
  const sign = memory.by === at ? memory.sign : 0;
  const onclick = () => change(memory, { by: at, sign: -sign || (column.isText ? 1 : -1) });
  return h(
    "th",
    {
      scope: "col",
      class: classesOf(column),
      "aria-sort": sign ? (sign > 0 ? "ascending" : "descending") : null,
    },
    h("button", { type: "button", title: column.meaning, onclick }, column.heading),
  );
}

const classesOf = ({ isText, isCentred, minor }) =>
  `${isText ? "text" : isCentred ? "centred" : "figure"}${minor ? " minor" : ""}`;

function filtered(rows, columns, filter) {
  const words = filter?.toLowerCase().match(/\S+/g);
  if (!words) return rows;
  const texts = columns.filter((column) => column.isText);
  return rows.filter((row) => {
    const name = texts.map((column) => String(column.value(row) ?? "").toLowerCase()).join("/");
    return words.every((word) => name.includes(word));
  });
}

function sorted(rows, column, sign) {
  if (!column) return rows;
  const compare = column.isText ? byName : (one, other) => one - other;
  return rows.toSorted((first, second) => {
    const [one, other] = [column.value(first), column.value(second)];
    if (one === null || other === null) return (one === null) - (other === null);
    return sign * compare(one, other);
  });
}

function moveFocus(event) {
  const sibling = { ArrowUp: "previousSibling", ArrowDown: "nextSibling" }[event.key];
  const button = event.target.closest("tbody tr")?.[sibling]?.querySelector("button");
  if (!button) return;
  event.preventDefault();
  button.focus();
  button.click();
}
