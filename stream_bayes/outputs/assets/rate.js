// A rate: one group's picture, and a table to choose the group from.

import { aboutCard } from "./about.js";
import { address, groupOf, wordOf } from "./address.js";
import { alarmBanners, chosenSlice, incidentsCard, windowsCard } from "./alarms.js";
import { changesCard } from "./changes.js";
import { data } from "./data.js";
import { h } from "./dom.js";
import { fadingCard } from "./fading.js";
import * as format from "./format.js";
import { saved } from "./given.js";
import { fieldsOf, groupsCard, priorsCard } from "./groups.js";
import { period, periodControl } from "./period.js";
import { priorCard, priorOf, triedPrior, worthOf } from "./prior.js";
import { beliefCard } from "./shapes.js";
import { stepsCard } from "./steps.js";
import { heading, notice, pending, tile, unknown, waiting } from "./widgets.js";

const firstGroups = new Map();

export function rateView(model) {
  const [fields, tried] = [fieldsOf(model), triedPrior(model.name)];
  const { since, until, isSet } = period();
  // Alarms stay in view, so there a prior is tried on the chosen group alone.
  const isPast = model.settings.prior === "past";
  const scope = { prior: isPast ? null : tried.prior, since, until };
  const isWatched = isPast && !(since || until);
  const hasAlarms = saved ? saved.figures[model.name].rows[0]?.alarm !== undefined : isWatched;
  const usualSort = hasAlarms ? "alarm" : "trials";
  const slice = chosenSlice(fields);
  const view = JSON.stringify([model.name, slice]);
  const word = address().group ?? firstGroups.get(view);
  const group = word === undefined ? undefined : groupOf(word, fields);
  const choice = group ? { group } : { sort: usualSort, top: 1, group: slice };
  const slot = JSON.stringify([address().group, slice, since, until]);
  const answer = data.report(model.name, { ...scope, ...choice }, slot);
  const { value: figures } = answer;
  const row = group === null ? undefined : figures?.rows[0];
  // The first group stays chosen when another overtakes it.
  if (row && word === undefined && fields.length) {
    firstGroups.set(view, wordOf(format.valuesOf(row.group, fields)));
  }
  const { window: span, half_life: halfLife } = figures ?? {};
  const counted = figures?.events ? "trials" : "events";
  const notes = [
    span && `From ${format.moment(span.start)} to ${format.moment(span.end)} UTC`,
    halfLife && `Trials count half after ${halfLife}`,
    row?.waiting && `${format.count(row.waiting)} more count once ${model.settings.within} is over`,
  ];
  const name = row && format.valuesOf(row.group, fields).map(format.valueName).join(" / ");
  return [
    heading(model.name, name, notes.filter(Boolean).join(". ")),
    row && figures.alarms && !isSet && alarmBanners(figures, row, model.name),
    (model.is_timed || isSet) && periodControl({ hasSteps: true }),
    figures?.warnings.map(notice),
    !figures
      ? pending(answer)
      : row
        ? picture(model, figures, row, scope, tried)
        : word === undefined
          ? waiting(`No ${counted} yet. The picture starts with the first one.`)
          : unknown(`there is no group "${word}".`, { model: model.name }, "Open the first group"),
    fields.length > 0 && !answer.error && groupsCard(model, { ...scope, group: slice }, usualSort, row),
    figures?.priors.length > 0 && priorsCard(figures),
    figures?.alarms && row && changesCard(model.name, row.group),
    figures && aboutCard(model, figures),
  ];
}

function picture(model, figures, row, scope, tried) {
  const { alarms, half_life: byTime } = figures;
  const { step } = period();
  const history = data.history(model.name, [row.group], scope);
  const steps = step && data.report(model.name, { ...scope, step, group: row.group });
  const fading = { title: "The prior fades as trials grow", noun: "trial", byTime };
  const choice = { ...scope, prior: tried.prior, group: row.group };
  const slot = `tried ${format.groupKey(row.group)}`;
  const trial = alarms && tried.prior && data.report(model.name, choice, slot).value?.rows[0];
  const effect = alarms ? "It is only a trial: alarms still go by the group's own past." : "";
  const beliefs = [priorCard(tried, trial || row, "trial", effect), beliefCard(trial || row)];
  return [
    tiles(trial || row, Boolean(trial)),
    steps && stepsCard(steps, step),
    alarms
      ? [
          windowsCard(row, history, figures, model.settings.window),
          incidentsCard(figures, fieldsOf(model).length > 0),
          h("div.halves", null, beliefs),
        ]
      : h("div.columns", null, fadingCard(row, history, fading), h("div.stack", null, beliefs)),
  ];
}

function tiles(row, isTrial) {
  const [prior, write] = [priorOf(row), format.writersFor([row]).level];
  const { trials_to_fade: fade, prior_weight: weight } = row;
  const counts = `${format.count(row.successes)} of ${format.counted(row.trials, "trial")}`;
  // A discrete prior allows only some rates, and the MLE is the likeliest of those.
  const mle = prior || !row.trials ? counts : `the likeliest allowed rate, given ${counts}`;
  const interval = `95% interval ${write(row.low)} – ${write(row.high)}`;
  return h(
    "div.tiles",
    null,
    tile(
      "prior",
      `Prior · ${isTrial ? "on trial" : row.usual ? "its own past" : "before any data"}`,
      ...priorWords(prior, row),
    ),
    tile("mle", "MLE · the data alone", write(row.mle), mle),
    tile(
      "map",
      "MAP · both together",
      write(row.map),
      row.low === null ? "the prior rules the data out" : interval,
    ),
    tile(
      "prior",
      "Prior's weight",
      format.weight(weight),
      !prior
        ? "a discrete prior has no single weight"
        : prior.rate === null
          ? "a prior with no peak pulls toward no rate"
          : fade !== null &&
            (fade ? `5% after ${format.counted(fade, "more trial")}` : "the data have taken over"),
    ),
  );
}

function priorWords(prior, { posterior }) {
  if (!prior)
    return ["Discrete", posterior && `only ${format.counted(posterior.length, "rate")} allowed`];
  const { alpha, beta, rate, strength } = prior;
  if (rate !== null)
    return [format.priorRate(rate), `worth ${worthOf(strength, "trial")}`];
  const shape = `Beta(${format.rounded(alpha)}, ${format.rounded(beta)})`;
  if (alpha === 1 && beta === 1) return ["Flat", `${shape}: every rate is as likely`];
  return [alpha === 0.5 && beta === 0.5 ? "Jeffreys" : "No peak", `${shape} favours no one rate`];
}
