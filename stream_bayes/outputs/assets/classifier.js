// A classifier: how well it does now, what it has learned, and a box to try it.

import { aboutCard } from "./about.js";
import { data } from "./data.js";
import { h } from "./dom.js";
import { count, counted, number, rate, weight } from "./format.js";
import { estimatorsOf, learningCard, naiveShareCard, reliabilityCard } from "./learning.js";
import { sortedBy } from "./ordering.js";
import { predictionCard } from "./prediction.js";
import { figureColumn, groupColumns, inMemory, table, textColumn } from "./table.js";
import {
  banner,
  bar,
  card,
  heading,
  notice,
  pending,
  seriesTone,
  tile,
  waiting,
} from "./widgets.js";

const MOST_PAIRS = 200;
const MOST_FALLEN = 6;
const CLEAR_FALL = 0.02;

export const hasFallen = ({ drift, fallen, scores, earlier_accuracy: earlier }) =>
  fallen.length > 0 || (drift && scores.served.recent_accuracy < earlier);

export function classifierView(model) {
  const answer = data.report(model.name, {});
  const { value: figures } = answer;
  if (!figures) return pending(answer);
  const note = `Each of ${counted(figures.tested, "labelled event")} was scored before it was learned.`;
  return [
    heading(model.name, null, figures.tested > 0 && note),
    hasFallen(figures) && fallBanner(figures),
    figures.warnings.map(notice),
    figures.comparison && comparisonCard(figures.comparison),
    figures.rows.length
      ? learned(model, figures)
      : waiting("No labelled events yet. Learning starts with the first one."),
    lateLabelsCard(figures),
    aboutCard(model, figures),
  ];
}

function learned(model, figures) {
  const history = data.history(model.name, []);
  const curve = (score) => learningCard(figures, history, score, hasFallen(figures));
  return [
    tiles(figures),
    h("div.halves", null, curve("accuracy"), curve("log_loss")),
    figures.weighted && naiveShareCard(history),
    predictionCard(model, figures),
    classesCard(figures),
    figures.confusions.length > 0 && confusionsCard(figures),
    h("div.halves", null, reliabilityCard(figures), tellingCard(figures)),
    h("div.halves", null, dependenceCard(figures), featuresCard(figures)),
  ];
}

function fallBanner({ drift, scores, earlier_accuracy: earlier, fallen }) {
  const falls = fallen
    .slice(0, MOST_FALLEN)
    .map(({ name, before, recent }) => `${name} from ${rate(before, 0)} to ${rate(recent, 0)}`);
  if (fallen.length > MOST_FALLEN) falls.push(`and ${fallen.length - MOST_FALLEN} more`);
  const recall = falls.length > 0 && `Recall fell for ${falls.join(", ")}.`;
  const [before, now] = [earlier, scores.served.recent_accuracy];
  // A rare class can fall to nothing while accuracy hardly moves.
  if (recall && !(drift && before - now >= CLEAR_FALL)) {
    const which = fallen.length > 1 ? `${fallen.length} classes` : fallen[0].name;
    return banner({ tone: "bad", sign: "↓" }, `Recall of ${which} has fallen`, h("p", null, recall));
  }
  const digits = before - now >= CLEAR_FALL ? 0 : 1;
  return banner(
    { tone: "bad", sign: "↓" },
    `Accuracy has fallen from ${rate(before, digits)} to ${rate(now, digits)}`,
    h("p", null, "In about the last 1,000 events, against those just before. ", recall),
  );
}

const comparisonCard = ({ against, summary }) =>
  card({ title: `Against ${against}` }, h("p", null, summary));

function confusionsCard({ confusions }) {
  const columns = [
    textColumn("truth", (row) => row.truth),
    textColumn("decision", (row) => row.decision),
    barColumn("Confusion", "events", confusions, () => "bad"),
  ];
  return card(
    { title: "The commonest mistakes" },
    table(inMemory("confusions"), columns, confusions, { isShort: true }),
  );
}

/** Recent scores, since an average over all events hides what it does now. */
function tiles(figures) {
  const { scores, naive_bayes_share: share, abstained } = figures;
  const { served, baseline } = scores;
  const live = scores.live && { live: { name: "Live", meaning: "what callers got" } };
  const scored = ([estimator, { name, meaning }]) => {
    const score = scores[estimator];
    const { recent_accuracy: accuracy, recent_log_loss: loss } = score;
    const tone = estimator === "served" && hasFallen(figures) ? "bad" : estimator;
    return tile(tone, `${name} · ${meaning}`, rate(accuracy), [
      h("div", null, `right lately, log loss ${number(loss)}`),
      h("div", null, `${rate(score.accuracy)} over all events`),
    ]);
  };
  return h(
    "div.tiles",
    null,
    Object.entries({ ...estimatorsOf(figures), ...live }).map(scored),
    tile("prior", "Baseline · shares only", rate(baseline.recent_accuracy), [
      h("div", null, `right lately, log loss ${number(baseline.recent_log_loss)}`),
    ]),
    served.auc !== null &&
      tile("served", "Average precision", rate(served.average_precision), [
        h("div", null, "of the rarer class, over all events"),
        h("div", null, `AUC ${number(served.auc)}`),
      ]),
    share !== null &&
      tile("prior", "Naive Bayes prior", weight(share), "of the answer is still the prior"),
    abstained !== null &&
      tile("ink", "Abstained", rate(abstained), "of events were handed to a person"),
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

function tellingCard(figures) {
  const { telling, rows } = figures;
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
      ? table(inMemory("telling"), columns, telling, { isShort: true })
      : waiting("No value that 100 events have had tells the classes apart yet."),
  );
}

function dependenceCard(figures) {
  const pairs = figures.dependence.slice(0, MOST_PAIRS);
  if (!pairs.length) return null;
  const columns = [
    textColumn("features", (pair) => pair.features.join(" and ")),
    barColumn("Dependence", "information", pairs, () => "mle", { heading: "shared, in nats" }),
  ];
  return card(
    {
      title: "Dependence",
      note: "What two features share within a class. Naive Bayes takes it to be 0.",
    },
    table(inMemory("dependence"), columns, pairs, { isShort: true }),
  );
}

function featuresCard(figures) {
  const {
    features,
    parameters: { naive, joint, joint_digits: digits },
  } = figures;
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
    table(inMemory("features"), columns, features, { isShort: true }),
  );
}

function classesCard({ rows, fallen }) {
  const column = (field, options) => figureColumn("ClassRow", field, options);
  const columns = [
    ...groupColumns(["class"]),
    column("successes"),
    column("mle", { heading: "share, MLE", minor: true }),
    column("map", { heading: "share, MAP", minor: true }),
    column("precision", { minor: true }),
    column("recall"),
    column("recent_recall"),
  ];
  const hasHeld = (row) => !fallen.some((one) => one.name === row.group.class);
  return card(
    { title: "Classes", note: fallen.length > 0 && "Those whose recall has fallen come first." },
    table(inMemory("classes"), columns, sortedBy(rows, hasHeld), { isShort: true }),
  );
}

function lateLabelsCard({ late_labels: late }) {
  if (!late) return null;
  const say = (number, noun, one, many = one) =>
    number > 0 && h("p", null, `${counted(number, noun)} ${number === 1 ? one : many}.`);
  return card(
    { title: "Late labels" },
    say(late.waiting_features, "event", "waits for a label", "wait for a label") ||
      h("p", null, "No event waits for a label."),
    say(late.waiting_labels, "label", "waits for its event", "wait for their events"),
    say(late.expired_features, "event", "got no label in time"),
    say(late.expired_labels, "label", "got no event in time"),
    say(late.corrected, "label", "was corrected", "were corrected"),
  );
}
