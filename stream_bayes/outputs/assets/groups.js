// A rate's groups, ranked and searched over all of them, and its fitted priors.

import { address, change, link, wordOf } from "./address.js";
import { alarmBadge } from "./alarms.js";
import { data } from "./data.js";
import { h } from "./dom.js";
import { reveal } from "./drawing.js";
import * as format from "./format.js";
import { parts, saved } from "./given.js";
import {
  figureColumn,
  groupColumns,
  inAddress,
  inMemory,
  isRising,
  table,
  textColumn,
} from "./table.js";
import { card, pending } from "./widgets.js";

const SHOWN = {
  trials: {},
  successes: { minor: true },
  mle: {},
  map: {},
  low: { upper: "high", minor: true },
  prior_pull: { minor: true, heading: "prior's pull" },
  prior_weight: {},
};
const SHOWN_WITH_ALARMS = {
  alarm: { cell: alarmBadge },
  trials: { minor: true },
  usual_trials: { minor: true },
  mle: {},
  map: { minor: true },
  usual: {},
  usual_low: { upper: "usual_high", minor: true },
  prior_weight: { minor: true },
};

const figuresOf = (part) =>
  Object.keys(parts[part]).filter((field) => !["alpha", "beta", "posterior"].includes(field));
export const fieldsOf = ({ settings }) => [settings.by, settings.outcome].flatMap(format.listed);
const keyOf = (row) => format.groupKey(row.group);

function columnsOf(model, part, sort, { rows = [], prior_weight_mean: weight } = {}) {
  const decimals = format.decimalsFor(rows);
  const shown = { ...(part.endsWith("AlarmRow") ? SHOWN_WITH_ALARMS : SHOWN) };
  if (part.startsWith("Waiting")) shown.waiting = { minor: true };
  if (!weight) for (const field of ["prior_pull", "prior_weight"]) delete shown[field];
  if (figuresOf(part).includes(sort)) shown[sort] = { ...shown[sort], minor: false };
  return [
    // A field of the group that has a figure's name is asked for with a prefix.
    ...groupColumns(fieldsOf(model)).map((one) =>
      Object.hasOwn(parts[part], one.field) ? { ...one, field: `by_${one.field}` } : one,
    ),
    ...Object.entries(shown).map(([field, options]) =>
      figureColumn(part, field, { decimals, ...options }),
    ),
  ];
}

/** A saved page opens on the ranking that its command asked for. */
function savedRanking(part) {
  const { sort, top, bottom } = saved.view;
  if (!sort) return {};
  const isText = !Object.hasOwn(parts[part], sort) || parts[part][sort].unit === "word";
  const isReversed = Boolean(bottom && !top) && !("sort" in address());
  return { sort, rows: top ?? bottom, order: isReversed ? (isText ? "desc" : "asc") : null };
}

export function groupsCard(model, scope, usualSort, chosen) {
  const waits = model.settings.within && !(scope.since || scope.until);
  const [plain, waiting] =
    usualSort === "alarm" ? ["AlarmRow", "WaitingAlarmRow"] : ["RateRow", "WaitingRow"];
  const part = waits ? waiting : plain;
  const choices = inAddress(usualSort, saved ? savedRanking(part) : {});
  // A past period has no alarms, and nothing in it waits.
  const isGone = (field) => field in parts.WaitingAlarmRow && !(field in parts[part]);
  const isGroups = fieldsOf(model).includes(choices.sort);
  if (isGone(choices.sort) && !isGroups) Object.assign(choices, { sort: usualSort, order: null });
  const { sort, search } = choices;
  const sorted = columnsOf(model, part, sort).find((one) => one.field === sort);
  const end = isRising(choices, sorted) === Boolean(sorted?.isText) ? "top" : "bottom";
  // One row more than the table shows, which tells it that there are more.
  const choice = { ...scope, sort, search, [end]: choices.rows + 1 };
  const slot = JSON.stringify([part, scope.since, scope.until, scope.group]);
  const answer = data.report(model.name, choice, slot);
  const { value: figures } = answer;
  if (figures?.groups === 0) return null;
  const columns = columnsOf(model, part, sort, figures);
  const pick = (row) => {
    change({ group: wordOf(format.valuesOf(row.group, fieldsOf(model))) });
    reveal("title");
  };
  return card(
    {
      title: "Groups",
      note: scope.group ? sliceNote(scope.group) : figures && noteOn(figures),
      tools: rankControl(choices, columns, part),
    },
    figures
      ? table(choices, columns, figures.rows, {
          keyOf,
          chosen: chosen && keyOf(chosen),
          pick,
          among: figures.groups,
          matches: figures.matches,
        })
      : pending(answer),
  );
}

const sliceNote = (slice) => [
  `Only those of ${format.groupName(slice)}. `,
  link({ ...address(), slice: null }, null, "Show all"),
];

function noteOn({ groups, prior_weight_mean: weight, faded_share: faded }) {
  const overall =
    `Over ${format.counted(groups, "group")}, the prior's weight is ${format.weight(weight)} ` +
    `on average, and 5% or less in ${format.weight(faded)} of them. `;
  return `${groups > 1 && weight ? overall : ""}Choose one to draw it above.`;
}

function rankControl(choices, columns, part) {
  const fields = new Set([...columns.map((one) => one.field), ...figuresOf(part)]);
  const onchange = (event) => choices.set({ sort: event.target.value, order: null });
  const option = (value) => h("option", { value }, value.replaceAll("_", " "));
  return h(
    "label.rank",
    null,
    "Rank by",
    h("select", { value: choices.sort, onchange }, [...fields].map(option)),
  );
}

export function priorsCard({ priors }) {
  const columns = [
    textColumn("pool", (prior) => prior.name),
    figureColumn("FittedPrior", "mean", { decimals: 2, heading: "rate" }),
    figureColumn("FittedPrior", "strength", {
      heading: "worth, in trials",
      write: (strength) => format.number(strength, 1),
    }),
    figureColumn("FittedPrior", "groups"),
  ];
  return card(
    { title: "Fitted priors", note: "A group starts from its pool's prior, or else that of all." },
    table(inMemory("priors"), columns, priors, { isShort: true }),
  );
}
