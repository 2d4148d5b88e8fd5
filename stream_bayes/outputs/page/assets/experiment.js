// Experiments: the verdicts first, then the picture behind the one that is chosen.

import { armsCard, posteriorsCard, splitCard } from "./arms.js";
import { differenceCard } from "./difference.js";
import { h } from "./dom.js";
import { fadingCard } from "./fading.js";
import { groupKey, valueName } from "./format.js";
import { priorCard } from "./prior.js";
import { beliefCard } from "./shapes.js";
import {
  banner,
  experimentsCard,
  goalsCard,
  isJudged,
  segmentOf,
  segmentsCard,
} from "./verdicts.js";
import { heading, waiting } from "./widgets.js";

/** The rows for all segments together. */
const wholesOf = ({ overall, rows }) => (overall.length ? overall : rows);

/** At first, the first comparison of the largest experiment. A control only if it is alone. */
function chosenRow(figures, model) {
  const wholes = wholesOf(figures);
  let row = [...wholes, ...figures.rows].find((row) => groupKey(row.group) === model.chosen);
  if (!row || !isJudged(row)) {
    const [largest] = figures.experiments.toSorted((one, other) => other.users - one.users);
    const own = wholes.filter((one) => one.group.experiment === (row?.group ?? largest).experiment);
    row = own.find(isJudged) ?? own[0];
  }
  model.chosen = row && groupKey(row.group);
  return row;
}

export function groups(figures, model) {
  const row = chosenRow(figures, model);
  return row && [row.group];
}

export function show(model) {
  const { figures } = model;
  const row = chosenRow(figures, model);
  if (!row) return waiting("No users yet. The verdicts start with the first exposure.");
  const { experiment, goal, variant } = row.group;
  const inExperiment = (rows) => rows.filter((one) => one.group.experiment === experiment);
  const wholes = inExperiment(wholesOf(figures));
  const segmented = figures.overall.length
    ? inExperiment(figures.rows).filter((one) => one.group.goal === goal)
    : [];
  const contest = (one) => groupKey({ ...one.group, variant: null });
  const arms = [...wholes, ...segmented].filter((one) => contest(one) === contest(row));
  const split = figures.experiments.find((one) => one.experiment === experiment);
  const subject = [goal, ...Object.values(segmentOf(row)).map(valueName)].join(" / ");
  return [
    figures.experiments.length > 1 && experimentsCard(model, wholesOf(figures), experiment),
    heading(model.name, experiment !== model.name && experiment),
    banner(row, subject, split),
    goalsCard(model, wholes),
    segmented.length > 0 && segmentsCard(model, segmented),
    h(
      "div.columns",
      null,
      differenceCard(model, row, arms[0], subject),
      posteriorsCard(arms, subject),
    ),
    h("div.columns", null, armsCard(model, arms, subject), splitCard(split)),
    h(
      "div.columns",
      null,
      fadingCard(model, row, { title: `The prior fades in ${variant}`, noun: "user", height: 440 }),
      h(
        "div.stack",
        null,
        priorCard(model, row, "user", "No verdict depends on it."),
        beliefCard(row),
      ),
    ),
  ];
}
