// One experiment: the decision, its goals, progress and split, and then one goal in detail.

import { aboutCard } from "./about.js";
import { address, link } from "./address.js";
import { armsCard, posteriorsCard } from "./arms.js";
import { changesCard } from "./changes.js";
import { data } from "./data.js";
import { cautionOf, decisionLook, isControl, isJudged, reasonOf } from "./decisions.js";
import { differenceCard } from "./difference.js";
import { h } from "./dom.js";
import { fadingCard } from "./fading.js";
import { counted, groupName, isShare, moment } from "./format.js";
import { saved } from "./given.js";
import { priorCard, triedPrior } from "./prior.js";
import { beliefCard } from "./shapes.js";
import { progressCard, splitCard } from "./split.js";
import { goalsCard, harmfulFirst, segmentOf, segmentWord, segmentsCard } from "./verdicts.js";
import { badge, banner, heading, notice, pending, unknown } from "./widgets.js";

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
  const test = { model, status, wholes, segments, isBlocked, row };
  const hasOthers = saved ? saved.figures[model.name].experiments.length > 1 : !isAlone;
  const asOf = figures.as_of && `, as of ${moment(figures.as_of).slice(0, 16)} UTC`;
  return [
    hasOthers && h("p.note", null, link({ model: model.name }, null, "← All experiments")),
    heading(model.name, experiment !== model.name && experiment, [
      counted(status.users, "user"),
      asOf,
    ]),
    missing && h("p.notice", { role: "alert" }, missing),
    decisionBanner(status),
    figures.warnings.map(notice),
    goalsCard(test),
    h("div.halves", null, progressCard(status, wholes), splitCard(status)),
    row && detail(test, tried),
    changesCard(model.name, { experiment }),
    aboutCard(model, figures, settingsOf(figures.settings, experiment)),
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

function decisionBanner(status) {
  const [look, caution] = [decisionLook(status), cautionOf(status)];
  const warning = status.harmful.length ? `Stop ${status.harmful.join(", ")}` : "Early warning";
  const title = [caution && `${warning} ·`, look.words, status.winner].filter(Boolean).join(" ");
  return banner(caution ?? look, title, h("p.reason", null, reasonOf(status)));
}

function detail(test, tried) {
  const { model, wholes, segments, row } = test;
  const { goal, variant } = row.group;
  const isBlocked = test.isBlocked || row.verdict === "blocked";
  const arms = [...wholes, ...segments].filter(
    (one) => one.group.goal === goal && segmentWord(one) === segmentWord(row),
  );
  const history = data.history(model.name, [row.group], { prior: tried.prior });
  const subject = [goal, groupName(segmentOf(row))].filter(Boolean).join(" / ");
  const fading = fadingCard(row, history, { title: `The prior fades in ${variant}`, noun: "user" });
  return [
    segmentsCard(test),
    h(
      "div.detail",
      { id: "detail" },
      h("h2", null, `${subject} · ${variant} `, isBlocked && badge("warn", "Not to be trusted")),
      h("p", null, row.summary),
    ),
    h(
      "div.columns",
      null,
      differenceCard(row, arms.find(isControl), history, isBlocked),
      posteriorsCard(arms, isBlocked),
    ),
    armsCard(arms, isBlocked),
    h(
      "div.columns",
      null,
      fading,
      isShare(row) &&
        h(
          "div.stack",
          null,
          priorCard(tried, row, "user", "No verdict depends on it."),
          beliefCard(row),
        ),
    ),
  ];
}
