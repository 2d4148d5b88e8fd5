// An experiment's verdicts: one in words, and tables to choose it from.

import { h } from "./dom.js";
import * as format from "./format.js";
import { ask } from "./state.js";
import { figureColumn, groupColumns, memoryOf, table, textColumn } from "./table.js";
import { badge, card } from "./widgets.js";

const VERDICTS = {
  better: { tone: "good", sign: "✓", words: "Better" },
  worse: { tone: "bad", sign: "✕", words: "Worse" },
  undecided: { tone: "idle", sign: "…", words: "Too early" },
  blocked: { tone: "warn", sign: "!", words: "Blocked" },
};

const EARLY_WARNING = { tone: "warn", sign: "!", words: "Early warning" };

const lookOf = ({ verdict, early_warning: isHarming }) =>
  isHarming && verdict === "undecided" ? EARLY_WARNING : VERDICTS[verdict ?? "undecided"];
const keyOf = (row) => format.groupKey(row.group);

export const isControl = (row) => row.verdict === null && !row.stray;
export const isJudged = (row) => row.verdict !== null;
export const segmentOf = ({ group: { experiment, goal, variant, ...segment } }) => segment;
export const toneOf = (row) => lookOf(row).tone;

export function banner(row, subject, split) {
  const { tone, sign } = lookOf(row);
  const lone = isControl(row)
    ? "No variant but the control has been seen."
    : "The control has no users.";
  const summary = row.summary ?? `Nothing to compare yet: ${lone}`;
  // A summary is a verdict, a colon and its figures. Only a name can hold an earlier colon.
  const [, verdict, figures] = summary.match(/^(.*): (.*)$/s);
  return h(
    "section.card.banner",
    { class: tone },
    h("span.sign", { "aria-hidden": true }, sign),
    h(
      "div",
      null,
      h(
        "p.note",
        null,
        `${subject} · ${row.better} is better · ${format.counted(split.users, "user")} in the experiment`,
      ),
      h("h2", null, verdict),
      h("p.figures", null, figures),
    ),
  );
}

export function experimentsCard(model, wholes, chosen) {
  const byExperiment = Map.groupBy(wholes, (row) => row.group.experiment);
  const rows = model.figures.experiments.filter((split) => byExperiment.has(split.experiment));
  const comparisons = (split) =>
    byExperiment.get(split.experiment).filter(isJudged);
  const verdictCounts = (split) =>
    [EARLY_WARNING, ...Object.values(VERDICTS)].flatMap((look) => {
      const times = comparisons(split).filter((row) => lookOf(row) === look).length;
      return times ? [{ tone: look.tone, words: `${times} ${look.words.toLowerCase()}` }] : [];
    });
  const columns = [
    textColumn("experiment", (split) => split.experiment),
    figureColumn("Split", "users"),
    textColumn(
      "verdicts",
      (split) =>
        verdictCounts(split)
          .map(({ words }) => words)
          .join(),
      (split) => verdictCounts(split).map(({ tone, words }) => badge(tone, words)),
    ),
  ];
  return card(
    { title: "Experiments", note: "Choose one to open it below." },
    table(memoryOf(model, "experiments", { by: 1, sign: -1 }), columns, rows, {
      keyOf: (split) => split.experiment,
      chosen,
      pick: (split) =>
        ask(model, {
          chosen: keyOf(byExperiment.get(split.experiment)[0]),
        }),
      isShort: true,
    }),
  );
}

export const goalsCard = (model, rows) =>
  comparisonsCard(model, "goals", ["goal"], rows, {
    title: "Each goal against the control",
    note: "A verdict comes when the interval clears the line of no difference. Choose a row to draw it.",
  });

export const segmentsCard = (model, rows) =>
  comparisonsCard(model, "segments", Object.keys(segmentOf(rows[0])), rows, {
    title: `${rows[0].group.goal}, by segment`,
    note: "These intervals are wider, to allow for looking at many segments.",
  });

function comparisonsCard(model, name, fields, rows, head) {
  const contest = (row) => format.groupKey({ ...row.group, variant: null });
  const controls = new Map(rows.filter(isControl).map((row) => [contest(row), row]));
  const compared = rows.filter(isJudged);
  if (!compared.length) return null;
  const decimals = format.decimalsFor(rows);
  const column = (field, options) => figureColumn("ExperimentRow", field, { decimals, ...options });
  const rateColumn = (heading, armOf) => ({
    heading,
    minor: true,
    value: (row) => matureRate(armOf(row)),
    cell: (row) => observed(armOf(row), decimals),
  });
  const reach = reachOf(compared);
  const columns = [
    ...groupColumns([...fields, "variant"]),
    rateColumn("control's rate", (row) => controls.get(contest(row))),
    rateColumn("variant's rate", (row) => row),
    column("lift", { decimals: 1 }),
    column("chance_to_beat_control", { minor: true }),
    {
      ...column("difference", { minor: true, heading: "difference, in points" }),
      isCentred: true,
      cell: (row) =>
        row.difference_low === null ? format.NOTHING : interval(row, reach, decimals),
    },
    textColumn(
      "verdict",
      (row) => lookOf(row).words,
      (row) => badge(toneOf(row), lookOf(row).words),
    ),
  ];
  return card(
    head,
    table(memoryOf(model, name, name === "segments" ? { by: 0, sign: 1 } : {}), columns, compared, {
      keyOf,
      chosen: model.chosen,
      pick: (row) => ask(model, { chosen: keyOf(row) }),
      isShort: true,
    }),
  );
}

const matureRate = (arm) => (arm?.mature_trials ? arm.mature_successes / arm.mature_trials : null);

/** The users who are compared, and those who are not yet. */
const observed = (arm, decimals) =>
  arm
    ? [
        format.rate(matureRate(arm), decimals),
        h(
          "div.note",
          null,
          [
            (arm.mature_trials || !arm.waiting) &&
              `${format.count(arm.mature_successes)} of ${format.count(arm.mature_trials)}`,
            arm.waiting && `${format.count(arm.waiting)} waiting`,
          ]
            .filter(Boolean)
            .join(", "),
        ),
      ]
    : format.NOTHING;

/** One scale for a table's intervals. The widest few run off it, or they would flatten the rest. */
function reachOf(rows) {
  const reaches = rows
    .filter((row) => row.difference_low !== null)
    .map((row) => Math.min(Math.max(-row.difference_low, row.difference_high), 1))
    .sort((one, other) => one - other);
  return 1.05 * Math.min(reaches.at(-1), 3 * reaches[reaches.length >> 1]);
}

function interval(row, reach, decimals) {
  const along = (value) => 50 + 50 * format.clamp(value / reach, -1, 1);
  const [low, high] = [row.difference_low, row.difference_high];
  return h(
    "div.interval",
    { class: toneOf(row) },
    h("span.note", null, format.points(low, decimals)),
    h(
      "span.track",
      null,
      h("span.span", { style: `left: ${along(low)}%; right: ${100 - along(high)}%` }),
      h("span.point", { style: `left: ${along(row.difference)}%` }),
    ),
    h("span.note", null, format.points(high, decimals)),
  );
}
