// Each variant against the control: by goal, and for one goal by segment.

import { change, wordOf } from "./address.js";
import { isControl, isJudged, verdictLook } from "./decisions.js";
import { h } from "./dom.js";
import { reveal } from "./drawing.js";
import * as format from "./format.js";
import { sortedBy } from "./ordering.js";
import { column, figureColumn, filled, inMemory, table, textColumn } from "./table.js";
import { badge, card } from "./widgets.js";

const UNTRUSTED =
  "A check has failed, so these figures are not to be trusted: any difference may be bias.";
const QUICK_HARM = " Great harm has a quicker test, so it can show before an interval clears zero.";

const keyOf = (row) => format.groupKey(row.group);
const contestOf = (row) => format.groupKey({ ...row.group, variant: null });

export const segmentOf = ({ group: { experiment, goal, variant, ...segment } }) => segment;

export function segmentWord(row) {
  const values = Object.values(segmentOf(row));
  return values.length ? wordOf(values) : null;
}

/** Harm first, and then the goal that decides, with its winner at the head. */
export function harmfulFirst(rows, { primary, winner }) {
  const place = (row) => 2 * (row.group.goal !== primary) + (row.group.variant !== winner);
  return sortedBy(sortedBy(rows, place), (row) => verdictLook(row).rank);
}

export function goalsCard(test) {
  const { goals, status, wholes, segments, row } = test;
  const name = ({ group: { goal }, better, margin, within }) => {
    const { quantile, of } = goals[goal] ?? {};
    const notes = [
      goal === status.primary && "primary",
      quantile && `p${Number((100 * quantile).toPrecision(6))} of ${of}`,
      within && `within ${within}`,
      better === "lower" && "lower is better",
      margin && `margin ${format.rounded(100 * margin)}%`,
    ];
    return [h("strong", null, goal), h("div.note", null, notes.filter(Boolean).join(", "))];
  };
  const chosen = wholes.find(
    (one) => one.group.goal === row?.group.goal && one.group.variant === row.group.variant,
  );
  return comparisonsCard(test, harmfulFirst(wholes, status), {
    title: "Each goal against the control",
    note:
      "A verdict comes when the interval clears zero, however often you look. The MLE is the lift " +
      `as measured. The MAP shrinks it, to allow for luck.${whyLevelsDiffer(status, wholes)}`,
    first: textColumn("goal", (one) => one.group.goal, name),
    chosen,
    shows: segments.length ? "segments" : "detail",
  });
}

function whyLevelsDiffer({ phases }, rows) {
  const reasons = [
    phases.length > 1 && "weighted by phase, since each arm had other shares at other times",
    rows.some((row) => row.variance_left !== null) && "adjusted for how users differed before",
  ].filter(Boolean);
  return reasons.length ? ` The levels are ${reasons.join(", and ")}.` : "";
}

export function segmentsCard(test) {
  const rows = test.segments.filter((one) => one.group.goal === test.row.group.goal);
  if (!rows.length) return null;
  const nameOf = (row) => format.groupName(segmentOf(row));
  return comparisonsCard(
    test,
    sortedBy(sortedBy(rows, nameOf), (row) => verdictLook(row).rank),
    {
      id: "segments",
      title: `${rows[0].group.goal}, by segment`,
      note:
        "These intervals are wider, to allow for looking at many. Segments whose intervals overlap " +
        "may have the same lift, whatever their verdicts.",
      first: textColumn(Object.keys(segmentOf(rows[0])).join(" / "), nameOf),
      chosen: test.row,
      shows: "detail",
    },
  );
}

function comparisonsCard({ model, isBlocked }, rows, { id, title, note, first, chosen, shows }) {
  const compared = rows.filter(isJudged);
  if (!compared.length) return null;
  const controls = new Map(rows.filter(isControl).map((row) => [contestOf(row), row]));
  const writers = new Map(
    [...Map.groupBy(rows, (row) => row.group.goal)].map(([goal, own]) => [
      goal,
      format.writersFor(own),
    ]),
  );
  const writersOf = (row) => writers.get(row.group.goal);
  const lookOf = (row) => verdictLook(row, isBlocked);
  const levelColumn = (heading, field, armOf) =>
    column(
      heading,
      (row) => row[field],
      (row) => [writersOf(row).level(row[field]), usersOf(armOf(row))],
    );
  const liftColumn = (field, heading, below) =>
    figureColumn("ExperimentRow", field, {
      heading,
      cell: (row) => [
        h("span.doubtful.lift", null, format.change(row[field])),
        row[field] !== null && h("div.note", null, below(row)),
      ],
    });
  const reach = reachOf(compared);
  const lifts = [
    liftColumn("lift", "lift, MLE", (row) => writersOf(row).gap(row.difference)),
    liftColumn("lift_map", "lift, MAP", priorNote),
  ];
  const columns = [
    first,
    textColumn("variant", (row) => row.group.variant, null, { class: "variant" }),
    textColumn(
      "verdict",
      (row) => lookOf(row).words,
      (row) => badge(lookOf(row).tone, lookOf(row).words),
      { class: "verdict" },
    ),
    levelColumn("in control", "baseline", (row) => controls.get(contestOf(row))),
    levelColumn("in variant", "compared", (row) => row),
    ...filled(lifts, compared),
    compared.some((row) => row.possible_low !== null) &&
      figureColumn("ExperimentRow", "relative_low", {
        heading: "the lift's interval",
        class: "ranged",
        cell: (row) => interval(row, reach, lookOf(row).tone, writersOf(row).gap),
      }),
  ].filter(Boolean);
  const pick = (row) => {
    const { experiment, goal, variant } = row.group;
    change({ model: model.name, experiment, goal, variant, segment: segmentWord(row) });
    reveal(shows);
  };
  const isQuick = compared.some((row) => row.harmful && row.verdict === "undecided");
  return card(
    { id, title, note: isBlocked ? UNTRUSTED : [note, isQuick && QUICK_HARM] },
    table(inMemory(id ?? "goals"), columns, compared, {
      keyOf,
      chosen: chosen && keyOf(chosen),
      pick,
      isStacked: true,
      classOf: (row) => (isBlocked || row.verdict === "blocked") && "untrusted",
    }),
  );
}

/** A lift far beyond `expected_lift` is shrunk to where the data say that it is not. */
function priorNote({
  lift_map: map,
  relative_low: low,
  relative_high: high,
  lift_prior_weight: weight,
}) {
  const isRuledOut = low !== null && (map < low || map > high);
  return [
    `prior's weight ${format.weight(weight)}`,
    isRuledOut && h("div", null, "too cautious here"),
  ];
}

/** The users who are compared or, while there are none, those who wait. */
function usersOf(arm) {
  if (!arm) return null;
  const { mature_trials: users, mature_successes: successes, waiting } = arm;
  const counts = format.isShare(arm)
    ? `${format.count(successes)} of ${format.count(users)}`
    : format.counted(users, "user");
  return h("div.note", null, users > 0 || !waiting ? counts : `${format.count(waiting)} waiting`);
}

/** One scale for a table's intervals. The widest few run off it, or they would flatten the rest. */
function reachOf(rows) {
  const reaches = rows
    .filter((row) => row.relative_low !== null)
    .map((row) => Math.max(-row.relative_low, row.relative_high))
    .sort((one, other) => one - other);
  return 1.05 * Math.min(reaches.at(-1), 3 * reaches[(reaches.length - 1) >> 1]);
}

function interval(row, reach, tone, writeGap) {
  const { relative_low: low, relative_high: high } = row;
  if (low === null || high === null) {
    // With a control at zero there is a difference, but no lift.
    if (row.possible_low === null) return format.NOTHING;
    return h(
      "span.doubtful",
      null,
      `${writeGap(row.possible_low)} to ${writeGap(row.possible_high)}`,
    );
  }
  const along = (value) => 50 + 50 * format.clamp(value / reach, -1, 1);
  return h(
    "div.interval",
    { class: tone },
    h("span.note.doubtful", null, format.change(low)),
    h(
      "span.track",
      null,
      h("span.span", { style: `left: ${along(low)}%; right: ${100 - along(high)}%` }),
      row.lift !== null && h("span.point", { style: `left: ${along(row.lift)}%` }),
    ),
    h("span.note.doubtful", null, format.change(high)),
  );
}
