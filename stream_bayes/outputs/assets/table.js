// Tables of a report's parts, headed and written as their figures are declared.

import { address, change } from "./address.js";
import { h } from "./dom.js";
import { choose } from "./drawing.js";
import * as format from "./format.js";
import { parts } from "./given.js";
import { found, sortedBy } from "./ordering.js";
import { bar } from "./widgets.js";

const SEARCH_FROM = 12;
const ROWS_AT_A_TIME = 50;

// A column has a `field`, a `heading`, `value(row)` to sort by, and optionally `cell(row)`,
// `meaning`, `isText`, a `class`, and `minor` if a narrow screen can do without it.

export const column = (heading, value, cell, rest) => ({
  field: heading,
  heading,
  value,
  cell,
  ...rest,
});
export const textColumn = (heading, value, cell, rest) =>
  column(heading, value, cell, { isText: true, ...rest });

export const groupColumns = (fields) =>
  fields.map((field) => textColumn(field, (row) => format.valueName(row.group[field])));

/** The column of a declared figure, or of an interval if `upper` names its other end. */
export function figureColumn(part, field, { upper, decimals = 1, write: own, ...rest } = {}) {
  const { meaning, unit, heading } = parts[part][field];
  const write = own ?? ((value) => format[unit](value, unit === "number" ? 3 : decimals));
  const value = (row) => row[field] ?? null;
  const cell = (row) => {
    if (value(row) === null) return format.NOTHING;
    if (typeof row[field] === "string") return row[field];
    if (upper) return `${write(row[field])} – ${write(row[upper])}`;
    if (unit === "weight") return [bar(row[field]), h("span.share", null, write(row[field]))];
    return write(row[field]);
  };
  const words = heading ?? field.replaceAll("_", " ");
  return { field, heading: words, meaning, value, cell, isText: unit === "word", ...rest };
}

/** Without the columns that are left out, and those that have no value in any row. */
export const filled = (columns, rows) =>
  columns.filter((one) => one && rows.some((row) => one.value(row) !== null));

// A table's choices are its `sort`, `order`, `search` and how many `rows` it shows.

const remembered = new Map();

/** For a small table: choices that last while the page is open. */
export function inMemory(name) {
  const key = JSON.stringify([address().model, address().experiment, name]);
  if (!remembered.has(key)) remembered.set(key, { rows: ROWS_AT_A_TIME });
  return { ...remembered.get(key), set: (choices) => choose(remembered.get(key), choices) };
}

/** For a view's main table: choices that are part of its address. */
export function inAddress(usualSort, opening = {}) {
  const { sort = usualSort, order, search, rows } = { ...opening, ...address() };
  const set = (choices) => change(choices, { replace: !("sort" in choices) });
  const least = opening.rows ?? ROWS_AT_A_TIME;
  return { sort, order, search, rows: Math.max(Math.floor(rows) || 0, least), set };
}

/** Names rise and figures fall, unless the order says otherwise. */
export const isRising = ({ order }, sorted) => (order ? order === "asc" : Boolean(sorted?.isText));

/**
 * With `pick`, a row can be chosen. With `among`, that many rows were ranked and searched
 * already, and these are the first of so many `matches`. On a phone, `isStacked` gives each row
 * several lines.
 */
export function table(choices, columns, rows, options = {}) {
  const { keyOf, chosen, pick, among, matches, isShort, isStacked, classOf } = options;
  const shown = among === undefined ? arranged(rows, columns, choices) : rows;
  const count = among ?? rows.length;
  const line = (row) => {
    const key = keyOf?.(row);
    const isChosen = pick && key === chosen;
    const cells = columns.map((one) => (one.cell ?? one.value)(row));
    if (pick) cells[0] = h("button", { type: "button", "aria-pressed": isChosen }, cells[0]);
    const classes = [isChosen && "chosen", classOf?.(row)].filter(Boolean).join(" ");
    return h(
      "tr",
      { key, class: classes, onclick: pick && (() => pick(row)) },
      cells.map((cell, at) =>
        h("td", { class: classesOf(columns[at]), "data-heading": columns[at].heading }, cell),
      ),
    );
  };
  return [
    (count >= SEARCH_FROM * (isShort ? 2 : 1) || Boolean(choices.search)) &&
      h("input.filter", {
        type: "search",
        placeholder: `Find among ${format.count(count)}`,
        "aria-label": "Find rows",
        maxlength: 500,
        value: choices.search ?? "",
        oninput: (event) => choices.set({ search: event.target.value || null }),
      }),
    Boolean(choices.search) && h("p.note.matches", null, matchWords(matches ?? shown.length)),
    h(
      "div.scroller",
      { class: isShort && "short" },
      h(
        "table",
        {
          class: `${pick ? "pickable" : ""} ${isStacked ? "stacked" : ""}`,
          onkeydown: pick && moveFocus,
        },
        h(
          "thead",
          null,
          h(
            "tr",
            null,
            columns.map((one) => head(choices, one)),
          ),
        ),
        h("tbody", null, shown.slice(0, choices.rows).map(line)),
      ),
      shown.length > choices.rows &&
        h(
          "button.secondary.more",
          { type: "button", onclick: () => choices.set({ rows: 4 * choices.rows }) },
          among ? "Show more" : `Show more of the ${format.count(shown.length)}`,
        ),
    ),
  ];
}

function head(choices, one) {
  const rises = choices.sort === one.field ? isRising(choices, one) : null;
  const order = rises === null ? null : rises ? "desc" : "asc";
  const onclick = () => choices.set({ sort: one.field, order });
  const sorted = rises === null ? null : rises ? "ascending" : "descending";
  return h(
    "th",
    { scope: "col", class: classesOf(one), "aria-sort": sorted },
    h("button", { type: "button", title: one.meaning, onclick }, one.heading),
  );
}

const classesOf = ({ isText, minor, class: own }) =>
  [isText ? "text" : "figure", minor && "minor", own].filter(Boolean).join(" ");

function arranged(rows, columns, choices) {
  const texts = columns.filter((one) => one.isText);
  const namesOf = (row) => texts.map((one) => (one.words ?? one.value)(row) ?? "");
  const sorted = columns.find((one) => one.field === choices.sort);
  const ranked = sorted ? sortedBy(rows, sorted.value, isRising(choices, sorted) ? 1 : -1) : rows;
  return choices.search ? found(ranked, namesOf, choices.search) : ranked;
}

function matchWords(matches) {
  if (!matches) return "No row has that in its name.";
  return `${format.count(matches)} ${matches === 1 ? "match" : "matches"}`;
}

function moveFocus(event) {
  const sibling = { ArrowUp: "previousSibling", ArrowDown: "nextSibling" }[event.key];
  const button = event.target.closest("tbody tr")?.[sibling]?.querySelector("button");
  if (!button) return;
  event.preventDefault();
  button.focus();
}
