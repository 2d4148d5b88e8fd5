// The log of changes: decisions, alarms and the rest, newest first.

import { address, link, wordOf } from "./address.js";
import { data } from "./data.js";
import { h } from "./dom.js";
import { groupKey, holds, moment, valuesOf } from "./format.js";
import { saved } from "./given.js";
import { fieldsOf } from "./groups.js";
import { periodControl } from "./period.js";
import { inAddress, inMemory, table, textColumn } from "./table.js";
import { card, heading, pending, waiting, withCode } from "./widgets.js";

const MOST_CHANGES = 1000;

const WHEN = textColumn(
  "time, UTC",
  (one) => one.time,
  (one) => moment(one.time),
  { class: "whole" },
);
const KIND = textColumn("change", (one) => one.type, null, { minor: true, class: "whole" });
const TEXT = textColumn(
  "what happened",
  (one) => one.text,
  (one) => withCode(one.text),
  { class: "wide" },
);

function viewOf({ model, group }, { kind, settings }) {
  if (kind === "experiment") return { model, experiment: group.experiment };
  const [named, fields] = [Object.keys(group), fieldsOf({ settings })];
  if (kind !== "rate" || !named.length) return { model };
  if (named.length < fields.length) return { model, slice: groupKey(group) };
  return { model, group: wordOf(valuesOf(group, fields)) };
}

export function changesView(models) {
  const { since, until } = address();
  const answer = data.changes({ since, until, last: MOST_CHANGES });
  const where = (one) =>
    Object.hasOwn(models, one.model)
      ? link(viewOf(one, models[one.model]), null, one.model)
      : one.model;
  const columns = [WHEN, textColumn("model", (one) => one.model, where), KIND, TEXT];
  const { changes, more } = answer.value ?? {};
  return [
    heading("Changes"),
    periodControl(),
    card(
      {
        title: "Decisions, alarms and other changes of state",
        note: more && "These are the newest. Set an earlier end to see older ones.",
      },
      !changes
        ? pending(answer)
        : changes.length
          ? table(inAddress(), columns, changes.toReversed(), { isStacked: true })
          : waiting(
              since || until ? "Nothing changed in that period." : "Nothing has changed yet.",
            ),
    ),
  ];
}

/** Those of one group or experiment, if it has any. */
export function changesCard(model, group) {
  if (saved) return null;
  const all = data.changes({ model, last: MOST_CHANGES }).value?.changes ?? [];
  const own = all.filter((one) =>
    one.type === "alarm" ? holds(one.group, group) : holds(group, one.group),
  );
  if (!own.length) return null;
  return card(
    {
      title: "Changes",
      tools: h("span.note", null, link({ changes: true }, null, "Of all models")),
    },
    table(inMemory("changes"), [WHEN, KIND, TEXT], own.toReversed(), {
      isShort: true,
      isStacked: true,
    }),
  );
}
