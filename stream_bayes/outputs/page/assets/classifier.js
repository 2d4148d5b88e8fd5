// A classifier: how well it does, what it has learned, and a box to try it.

import { h } from "./dom.js";
import { count, counted, number, rate } from "./format.js";
import { ESTIMATORS, learningCard, reliabilityCard } from "./learning.js";
import { predictionCard } from "./prediction.js";
import { figureColumn, groupColumns, memoryOf, table, textColumn } from "./table.js";
import { bar, card, heading, seriesTone, tile, waiting } from "./widgets.js";

const MOST_PAIRS = 200;

/** Its history is its learning curves, whichever groups are asked for. */
export const groups = () => [];

export function show(model) {
  const { figures } = model;
  if (!figures.rows.length) {
    return [
      waiting("No labelled events yet. Learning starts with the first one."),
      lateLabelsCard(model),
    ];
  }
  return [
    heading(
      model.name,
      null,
      `Each of ${counted(figures.tested, "labelled event")} was scored before it was learned.`,
    ),
    tiles(figures),
    h("div.halves", null, learningCard(model, "accuracy"), learningCard(model, "log_loss")),
    predictionCard(model),
    h("div.halves", null, reliabilityCard(figures), tellingCard(model)),
    h("div.halves", null, dependenceCard(model), featuresCard(model)),
    classesCard(model),
    lateLabelsCard(model),
  ];
}

function tiles({ scores, calibration_error: gap }) {
  return h(
    "div.tiles",
    null,
    Object.entries(ESTIMATORS).map(([estimator, { name, meaning }]) => {
      const { accuracy, log_loss: loss } = scores[estimator];
      return tile(
        estimator,
        `${name} · ${meaning}`,
        rate(accuracy),
        `right, with log loss ${number(loss)}`,
      );
    }),
    tile("ink", "Calibration error", rate(gap), "between how sure and how right"),
  );
}

/** A figure with a bar beside it, as long as the figure is against the largest of the rows. */
function barColumn(part, field, rows, toneOf, options) {
  const column = figureColumn(part, field, options);
  const most = Math.max(...rows.map(column.value)) || 1;
  const cell = (row) => [
    bar(row[field] / most, toneOf(row)),
    h("span.share", null, column.cell(row)),
  ];
  return { ...column, cell };
}

function tellingCard(model) {
  const { telling, rows } = model.figures;
  const toneOf = ({ favours }) =>
    seriesTone(1 + rows.findIndex((row) => row.group.class === favours));
  const columns = [
    textColumn(
      "value",
      (row) => `${row.feature} ${row.value}`,
      (row) => [h("span.note", null, `${row.feature} `), h("strong", null, row.value)],
    ),
    textColumn(
      "points to",
      (row) => row.favours,
      (row) => [h("span.dot", { class: toneOf(row) }), row.favours],
    ),
    barColumn("TellingValue", "weight", telling, toneOf, { heading: "log odds" }),
  ];
  return card(
    {
      title: "The most telling values",
      note: "Those that are both common and one-sided come first.",
    },
    telling.length
      ? table(memoryOf(model, "telling"), columns, telling, { isShort: true })
      : waiting("No value tells the classes apart yet."),
  );
}

function dependenceCard(model) {
  const pairs = model.figures.dependence.slice(0, MOST_PAIRS);
  const columns = [
    textColumn("features", (pair) => pair.features.join(" and ")),
    barColumn("Dependence", "information", pairs, () => "mle", { heading: "shared, in nats" }),
  ];
  return card(
    {
      title: "Dependence",
      note: "What two features share within a class. Naive Bayes takes it to be 0.",
    },
    pairs.length
      ? table(memoryOf(model, "dependence"), columns, pairs, { isShort: true })
      : waiting("With two or more category or number fields, pairs = true measures it."),
  );
}

function featuresCard(model) {
  const {
    features,
    parameters: { naive, joint, joint_digits: digits },
  } = model.figures;
  const without = digits > 15 ? `at least 10^${digits - 1}` : count(joint);
  const columns = [
    textColumn("feature", (row) => row.feature),
    figureColumn("Feature", "values"),
    figureColumn("Feature", "prior_weight"),
  ];
  return card(
    {
      title: "Features",
      note: `Independence needs ${counted(naive, "parameter")}. Without it, there would be ${without}.`,
    },
    table(memoryOf(model, "features"), columns, features, { isShort: true }),
  );
}

function classesCard(model) {
  const column = (field, options) => figureColumn("ClassRow", field, options);
  const columns = [
    ...groupColumns(["class"]),
    column("successes"),
    column("mle", { heading: "share, MLE", minor: true }),
    column("map", { heading: "share, MAP", minor: true }),
    column("precision"),
    column("recall"),
  ];
  return card({ title: "Classes" }, table(memoryOf(model, "classes"), columns, model.figures.rows));
}

function lateLabelsCard(model) {
  const late = model.figures.late_labels;
  if (!late) return null;
  const columns = Object.keys(late).map((field) => figureColumn("LateLabels", field));
  return card({ title: "Late labels" }, table(memoryOf(model, "late"), columns, [late]));
}
