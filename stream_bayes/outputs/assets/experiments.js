// All of a model's experiments, each with its decision. Those that need attention come first.

import { aboutCard } from "./about.js";
import { address, link } from "./address.js";
import { data } from "./data.js";
import {
  cautionOf,
  decisionLook,
  failedChecks,
  needsAttention,
  reasonOf,
  urgencyOf,
} from "./decisions.js";
import { h } from "./dom.js";
import { experimentView } from "./experiment.js";
import { NOTHING, change, count, counted } from "./format.js";
import { sortedBy } from "./ordering.js";
import { staleFor } from "./split.js";
import { column, inAddress, table, textColumn } from "./table.js";
import { badge, bar, card, heading, notice, pending, tile, waiting, withCode } from "./widgets.js";

export function experimentsView(model) {
  const { experiment } = address();
  if (experiment !== undefined) return experimentView(model, experiment);
  const answer = data.report(model.name, { rows: 0 });
  const { value: figures } = answer;
  if (!figures) return pending(answer);
  const { experiments } = figures;
  if (experiments.length === 1) return experimentView(model, experiments[0].experiment, true);
  const theirOwn = new Set(experiments.flatMap((one) => one.warnings));
  const { plans, ...settings } = figures.settings;
  return [
    experiments.length > 0 && [
      heading(model.name, null, counted(experiments.length, "experiment")),
      tiles(experiments),
    ],
    figures.warnings.filter((warning) => !theirOwn.has(warning)).map(notice),
    experiments.length
      ? listCard(model, experiments, staleFor(figures.as_of))
      : waiting("No users yet. The decisions start with the first exposure."),
    aboutCard(model, figures, settings),
  ];
}

function tiles(experiments) {
  const attention = experiments.filter(needsAttention).length;
  const calm = experiments.filter((one) => !needsAttention(one));
  const number = (...decisions) => calm.filter((one) => decisions.includes(one.decision)).length;
  const stopped = number("roll_back", "blocked");
  return h(
    "div.tiles",
    null,
    tile(attention ? "bad" : "idle", "Need attention", count(attention), "harm, or a failed check"),
    tile(
      number("ship") ? "good" : "idle",
      "Ready to ship",
      count(number("ship")),
      "a variant has won",
    ),
    tile("idle", "Keep the control", count(number("keep_control")), "nothing worth shipping"),
    tile("idle", "Wait", count(number("wait")), "no answer yet"),
    stopped > 0 && tile("idle", "Ended badly", count(stopped), "rolled back, or blocked"),
  );
}

function listCard(model, experiments, isStale) {
  const name = ({ experiment }) =>
    link({ model: model.name, experiment }, { class: "name" }, experiment);
  const looks = (one) =>
    [
      cautionOf(one),
      decisionLook(one),
      ...[...new Set(failedChecks(one).map(({ name }) => name))].map((words) => ({
        tone: "bad",
        words,
      })),
      one.warnings.length > 0 && { tone: "warn", words: counted(one.warnings.length, "warning") },
    ].filter(Boolean);
  const columns = [
    textColumn("experiment", (one) => one.experiment, name),
    textColumn(
      "decision",
      urgencyOf,
      (one) => looks(one).map(({ tone, words }) => badge(tone, words)),
      {
        words: (one) =>
          looks(one)
            .map(({ words }) => words)
            .join(" "),
        class: "verdict",
      },
    ),
    textColumn("why", reasonOf, (one) => withCode(reasonOf(one)), {
      class: "wide",
      words: () => "",
    }),
    column("lift", (one) => (one.decision === "blocked" ? null : one.lift), liftOf),
    column(
      "days",
      (one) => one.age_days,
      (one) => count(one.age_days),
    ),
    column(
      "users",
      (one) => one.users,
      (one) => [count(one.users), progress(one, isStale)],
    ),
  ];
  const largest = sortedBy(experiments, (one) => one.users, -1);
  return card(
    { title: "Experiments", note: "Those that need attention come first." },
    table(inAddress("decision"), columns, sortedBy(largest, urgencyOf), {
      keyOf: (one) => one.experiment,
      isStacked: true,
    }),
  );
}

function liftOf({ decision, leader, lift, relative_low: low, relative_high: high }) {
  if (decision === "blocked") return NOTHING;
  const interval = low !== null && `${leader}: ${change(low)} to ${change(high)}`;
  return [change(lift), interval && h("div.note", null, interval)];
}

function progress({ ended, planned_users: planned, users_to_go: toGo, days_left: left }, isStale) {
  if (ended) return h("div.note", null, "ended");
  return [
    planned && h("div", { title: `${count(toGo)} to go` }, bar(1 - toGo / planned, "map")),
    isStale && h("div.note", null, "no new events"),
    !isStale && left > 0 && h("div.note", null, `${counted(left, "day")} left`),
  ];
}
