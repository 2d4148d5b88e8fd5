// All of a model's experiments, each with its decision. Those that need attention come first.

import { aboutCard } from "./about.js";
import { address, link } from "./address.js";
import { data } from "./data.js";
import { cautionOf, decisionLook, needsAttention, reasonOf, urgencyOf } from "./decisions.js";
import { h } from "./dom.js";
import { experimentView } from "./experiment.js";
import { count, counted, moment } from "./format.js";
import { sortedBy } from "./ordering.js";
import { column, inAddress, table, textColumn } from "./table.js";
import { badge, bar, card, heading, notice, pending, tile, waiting } from "./widgets.js";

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
      ? listCard(model, experiments)
      : waiting("No users yet. The decisions start with the first exposure."),
    aboutCard(model, figures, settings),
  ];
}

function tiles(experiments) {
  const attention = experiments.filter(needsAttention).length;
  const calm = experiments.filter((one) => !needsAttention(one));
  const number = (decision) => calm.filter((one) => one.decision === decision).length;
  return h(
    "div.tiles",
    null,
    tile(attention ? "bad" : "idle", "Need attention", count(attention), "harm, or a broken split"),
    tile(
      number("ship") ? "good" : "idle",
      "Ready to ship",
      count(number("ship")),
      "a variant has won",
    ),
    tile("idle", "Keep the control", count(number("keep_control")), "nothing worth shipping"),
    tile("idle", "Wait", count(number("wait")), "no answer yet"),
  );
}

function listCard(model, experiments) {
  const name = ({ experiment }) =>
    link({ model: model.name, experiment }, { class: "name" }, experiment);
  const looks = (one) =>
    [
      cautionOf(one),
      decisionLook(one),
      one.decision !== "blocked" &&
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
    textColumn("why", reasonOf, null, { class: "wide", words: () => "" }),
    column(
      "users",
      (one) => one.users,
      (one) => [count(one.users), progress(one)],
      { class: "inline" },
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

function progress({ ended, planned_users: planned, users_to_go: toGo, ends_at: endsAt }) {
  if (ended) return h("div.note", null, "ended");
  return [
    planned && h("div", { title: `${count(toGo)} to go` }, bar(1 - toGo / planned, "map")),
    endsAt && toGo !== 0 && h("div.note", null, `until ${moment(endsAt).slice(0, 10)}`),
  ];
}
