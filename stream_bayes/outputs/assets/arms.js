// The arms of an experiment on one goal, as all users stand: their posteriors and their figures.

import { isControl } from "./decisions.js";
import { h } from "./dom.js";
import { isShare, rate, writersFor } from "./format.js";
import { sortedBy } from "./ordering.js";
import { shapesChart } from "./shapes.js";
import { figureColumn, filled, inMemory, table, textColumn } from "./table.js";
import { SERIES_TONES, card, seriesTone, waiting } from "./widgets.js";

const NOUNS = { rate: "rate", ratio: "ratio", count: "mean", sum: "mean", quantile: "quantile" };
const LUCK = " A high chance is no verdict: it also comes by luck, to someone who keeps looking.";

export function posteriorsCard(arms, isBlocked) {
  const beliefs = arms
    .map((arm, at) => ({ ...arm, name: arm.group.variant, tone: seriesTone(at), isFilled: true }))
    .filter((arm) => arm.mean !== null && (isShare(arm) || arm.high > arm.low));
  const promise = (arm) => (isControl(arm) ? 2 : (arm.chance_best ?? arm.chance_to_beat_control));
  const leading = sortedBy(beliefs, promise, -1).slice(0, SERIES_TONES);
  const shown = beliefs.filter((arm) => leading.includes(arm));
  const grows = ["rate", "count", "sum"].includes(arms[0].measure);
  const sooner = grows ? " An arm that converts sooner lies higher." : "";
  const notes = [
    shown.length < beliefs.length && `The ${shown.length} that matter most, of ${beliefs.length}.`,
    arms.some((arm) => arm.waiting) && `So far, with waiting users.${sooner}`,
    isBlocked && "A check has failed, so a gap may be bias.",
  ];
  const note = notes.filter(Boolean).join(" ") || "The less they overlap, the surer the difference.";
  return card(
    { title: `Where each arm's ${NOUNS[arms[0].measure]} may be`, note },
    shown.length
      ? shapesChart("Each arm's posterior", 250, shown)
      : waiting(isShare(arms[0]) ? "The prior rules the data out." : "No two users differ yet."),
  );
}

export function armsCard(arms, isBlocked) {
  const write = writersFor(arms).level;
  const column = (field, options) => figureColumn("ExperimentRow", field, options);
  const name = (arm) => [
    h("span.dot", { class: seriesTone(arms.indexOf(arm)) }),
    arm.group.variant,
  ];
  const isQuantile = arms[0].measure === "quantile";
  const has = (field) => arms.some((arm) => arm[field]);
  const columns = [
    textColumn("variant", (arm) => arm.group.variant, name),
    column("trials", { heading: "users" }),
    !isShare(arms[0]) && column("total", { minor: true, ...(isQuantile && { heading: "events" }) }),
    has("cap") && column("cap", { minor: true }),
    column("mle", { write }),
    arms.some((arm) => arm.map !== arm.mle) && column("map", { write }),
    column("low", { write, upper: "high", minor: true }),
    has("prior_weight") && column("prior_weight"),
    has("variance_left") &&
      column("variance_left", { heading: "variance after CUPED", minor: true }),
    ...(isBlocked
      ? []
      : [
          column("chance_to_beat_control", { minor: true }),
          column("chance_best", { minor: true }),
          column("expected_loss", { minor: true, write: isShare(arms[0]) ? points : write }),
        ]),
  ];
  const note = isBlocked
    ? "As all users stand, and not to be trusted. The chances are left out, since a check has failed."
    : `As all users stand.${has("chance_best") || has("chance_to_beat_control") ? LUCK : ""}`;
  return card(
    { title: "Arms", note },
    table(inMemory("arms"), filled(columns, arms), arms, {
      keyOf: (arm) => arm.group.variant,
      isShort: true,
    }),
  );
}

const points = (loss) => rate(loss, 3).replace("%", " pts");
