// One experiment: the decision, its goals, progress and split, and then one goal in detail.

import { aboutCard } from "./about.js";
import { address, link } from "./address.js";
import { armsCard, posteriorsCard } from "./arms.js";
import { changesCard } from "./changes.js";
import { data } from "./data.js";
import { cautionOf, decisionLook, failedChecks, isControl, isJudged, reasonOf } from "./decisions.js";
import { differenceCard } from "./difference.js";
import { h } from "./dom.js";
import { fadingCard, hasNoWeight } from "./fading.js";
import { counted, groupName, isShare, moment } from "./format.js";
import { saved } from "./given.js";
import { priorCard, triedPrior } from "./prior.js";
import { beliefCard } from "./shapes.js";
import { checksCard, progressCard, splitCard } from "./split.js";
import { goalsCard, harmfulFirst, segmentOf, segmentWord, segmentsCard } from "./verdicts.js";
import { badge, banner, heading, notice, pending, unknown, withCode } from "./widgets.js";

const MOST_HARMS = 3;

export function experimentView(model, experiment, isAlone) {
  const tried = triedPrior(model.name);
  const answer = data.report(
    model.name,
    { experiment, prior: tried.prior },
    `experiment ${experiment}`,
  );
  const { value: figures } = answer;
  if (!figures && answer.error && (answer.isRefused || saved)) {
    return unknown(
      `there is no experiment "${experiment}".`,
      { model: model.name },
      "All experiments",
    );
  }
  if (!figures) return pending(answer);
  const [status] = figures.experiments;
  const [wholes, segments] = figures.overall.length
    ? [figures.overall, figures.rows]
    : [figures.rows, []];
  const isBlocked = status.decision === "blocked";
  const { row, missing } = chosenRow(harmfulFirst(wholes, status), segments);
  const settings = settingsOf(figures.settings, experiment);
  const test = { model, goals: figures.settings.goals, status, wholes, segments, isBlocked, row };
  const hasOthers = saved ? saved.figures[model.name].experiments.length > 1 : !isAlone;
  const history = row && data.history(model.name, [row.group], { prior: tried.prior });
  const started = history?.value?.[0]?.columns.time?.[0];
  const asOf = figures.as_of && `, as of ${moment(figures.as_of).slice(0, 16)} UTC`;
  return [
    hasOthers && h("p.note", null, link({ model: model.name }, null, "← All experiments")),
    heading(model.name, experiment !== model.name && experiment, [
      counted(status.users, "user"),
      asOf,
    ]),
    missing && h("p.notice", { role: "alert" }, missing),
    decisionBanner(model, status),
    figures.warnings.map(notice),
    checksCard(status),
    goalsCard(test),
    h("div.halves", null, progressCard(status, wholes, figures.as_of, started), splitCard(status)),
    row && detail(test, tried, history),
    changesCard(model.name, { experiment }),
    aboutCard(model, figures, settings),
  ];
}

const settingsOf = ({ plans, ...shared }, experiment) => ({ ...shared, ...plans[experiment] });

/** The row that the address names, or else the first. A control only if it is alone. */
function chosenRow(wholes, segments) {
  const { goal, variant, segment } = address();
  let rows = wholes;
  for (const [name, word] of Object.entries({ goal, variant })) {
    if (word !== undefined) rows = rows.filter((row) => row.group[name] === word);
    if (word !== undefined && !rows.length)
      return { missing: `There is no ${name} "${word}" here.` };
  }
  const whole = rows.find(isJudged) ?? rows[0];
  if (segment === undefined || !whole) return { row: whole };
  const isSame = ({ group }) =>
    group.goal === whole.group.goal && group.variant === whole.group.variant;
  const row = segments.find((one) => isSame(one) && segmentWord(one) === segment);
  return { row, missing: !row && `There is no segment "${segment}" here.` };
}

function decisionBanner(model, status) {
  const [look, caution] = [decisionLook(status), cautionOf(status)];
  const warning = status.harmful.length ? `Stop ${status.harmful.join(", ")}` : caution?.words;
  const title = caution ? `${warning} · ${look.words}` : look.words;
  const failed = [...new Set(failedChecks(status).map((check) => check.name))];
  // The card of checks follows, with what to mend.
  const reason =
    status.decision === "blocked" && failed.length
      ? `Do not trust these results: the log fails the check on ${failed.join(", and on ")}.`
      : reasonOf(status);
  const harm = (group) => {
    const { experiment, goal, variant } = group;
    const view = { model: model.name, experiment, goal, variant, segment: segmentWord({ group }) };
    const segment = link(view, null, groupName(segmentOf({ group })));
    return h("p", null, `${variant} is worse on ${goal} for `, segment, ".");
  };
  // A variant that does harm as a whole is named already.
  const harms = caution && !status.harmful.length ? status.harmful_segments : [];
  return banner(
    caution ?? look,
    title,
    h("p.reason", null, withCode(reason)),
    harms.slice(0, MOST_HARMS).map(harm),
    harms.length > MOST_HARMS && h("p", null, `And ${harms.length - MOST_HARMS} more.`),
  );
}

function detail(test, tried, history) {
  const { wholes, segments, row } = test;
  const { goal, variant } = row.group;
  const isBlocked = test.isBlocked || row.verdict === "blocked";
  const arms = [...wholes, ...segments].filter(
    (one) => one.group.goal === goal && segmentWord(one) === segmentWord(row),
  );
  const subject = [goal, groupName(segmentOf(row))].filter(Boolean).join(" / ");
  const title = `The prior fades in ${variant}`;
  const fading = !hasNoWeight(row) && fadingCard(row, history, { title, noun: "user" });
  const control = priorCard(tried, row, "user", "No verdict depends on it.");
  const beliefs = isShare(row) && h("div.stack", null, control, beliefCard(row));
  return [
    segmentsCard(test),
    h(
      "div.detail",
      { id: "detail" },
      h("h2", null, `${subject} · ${variant} `, isBlocked && badge("warn", "Not to be trusted")),
      !isBlocked && h("p", null, row.summary),
    ),
    h(
      "div.columns",
      null,
      differenceCard(row, arms.find(isControl), history, isBlocked),
      posteriorsCard(arms, isBlocked),
    ),
    armsCard(arms, isBlocked),
    (fading || beliefs) && h("div.columns", null, fading, beliefs),
  ];
}
