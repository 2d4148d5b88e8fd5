// The arms of an experiment: their posteriors, their figures, and their shares of the users.

import { h } from "./dom.js";
import { counted, decimalsFor, groupKey, rate } from "./format.js";
import { shapesChart } from "./shapes.js";
import { figureColumn, memoryOf, table, textColumn } from "./table.js";
import { isControl } from "./verdicts.js";
import { SERIES_TONES, badge, bar, card, seriesTone, waiting } from "./widgets.js";

export function posteriorsCard(arms, subject) {
  const beliefs = arms
    .map((arm, at) => ({ ...arm, name: arm.group.variant, tone: seriesTone(at), filled: true }))
    .filter((arm) => arm.mean !== null);
  const promise = (arm) => (isControl(arm) ? 2 : (arm.chance_best ?? arm.chance_to_beat_control));
  const leading = beliefs
    .toSorted((one, other) => promise(other) - promise(one))
    .slice(0, SERIES_TONES);
  const shown = beliefs.filter((arm) => leading.includes(arm));
  const note =
    shown.length < beliefs.length
      ? `The ${shown.length} that matter most, of ${beliefs.length}.`
      : arms.some((arm) => arm.waiting)
        ? "So far, with waiting users. An arm that converts sooner lies higher."
        : "The less they overlap, the surer the difference.";
  return card(
    { title: "Where each arm's rate may be", note: `${subject}. ${note}` },
    shown.length
      ? shapesChart("Each arm's posterior", groupKey(arms[0].group), 250, shown)
      : waiting("The prior rules the data out."),
  );
}

export function armsCard(model, arms, subject) {
  const decimals = decimalsFor(arms);
  const column = (field, options) => figureColumn("ExperimentRow", field, { decimals, ...options });
  const columns = [
    textColumn(
      "variant",
      (arm) => arm.group.variant,
      (arm) => [h("span.dot", { class: seriesTone(arms.indexOf(arm)) }), arm.group.variant],
    ),
    column("trials", { heading: "users" }),
    ...(arms.some((arm) => arm.waiting) ? [column("waiting")] : []),
    column("mle"),
    column("map"),
    column("low", { upper: "high", minor: true }),
    column("chance_best"),
    column("expected_loss", { minor: true, decimals: decimals + 1 }),
  ];
  return card(
    { title: "Arms", note: subject },
    table(memoryOf(model, "arms"), columns, arms, {
      keyOf: (arm) => arm.group.variant,
      isShort: true,
    }),
  );
}

export function splitCard({ shares, excluded, split_mismatch: isBroken, ramp_day: rampDay }) {
  const why = rampDay ? `It changed on ${rampDay} (UTC).` : "Too far from the plan to be chance.";
  const most = Math.max(...Object.values(shares).flat());
  return card(
    {
      title: "Split check",
      note: isBroken ? why : "No sign of a fault in assignment.",
      tools: isBroken ? badge("bad", "Broken") : badge("good", "As planned"),
    },
    h(
      "div.meters",
      null,
      Object.entries(shares).map(([variant, [planned, actual]]) => [
        h("span", null, variant),
        bar((actual ?? 0) / most, isBroken ? "bad" : "prior"),
        h(
          "span.reading",
          null,
          rate(actual),
          h("span.note", null, planned === null ? " unplanned" : ` plan ${rate(planned)}`),
        ),
      ]),
    ),
    excluded > 0 &&
      h("p.note", null, `${counted(excluded, "user")} left out for being seen in two variants.`),
  );
}
