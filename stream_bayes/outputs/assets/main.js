// The page's frame, and its start.

import { address, link } from "./address.js";
import { changesView } from "./changes.js";
import { classifierView, hasFallen } from "./classifier.js";
import { data } from "./data.js";
import { needsAttention } from "./decisions.js";
import { h, render } from "./dom.js";
import { drawWith, redraw } from "./drawing.js";
import { experimentsView } from "./experiments.js";
import { duration, moment } from "./format.js";
import { saved } from "./given.js";
import { healthView } from "./health.js";
import { access, following, slowness, staleness } from "./loading.js";
import { plainView } from "./plain.js";
import { rateView } from "./rate.js";
import { staleFor } from "./split.js";
import { tokenForm } from "./token.js";
import { notice, pending, unknown } from "./widgets.js";

const VIEWS = { rate: rateView, experiment: experimentsView, classifier: classifierView };
const OTHER_TABS = saved ? { health: "Health" } : { changes: "Changes", health: "Health" };

function draw() {
  const [view, models, health] = [address(), data.models(), data.health().value];
  const other = Object.keys(OTHER_TABS).find((key) => key in view);
  const name = other ? null : (view.model ?? Object.keys(models.value ?? {})[0]);
  const main = access.isLocked ? tokenForm() : content(other, name, models);
  // After the view's own requests, so that it doesn't wait for other models.
  const overview = (models.value && data.overview(other === "health").value) ?? {};
  const stale = !access.isLocked && staleness();
  const outage = Object.entries(health?.sources ?? {}).find(
    ([, source]) => source.problem && source.models.includes(name) && !overview[name]?.stopped,
  );
  const subject = [view.experiment ?? view.group, OTHER_TABS[other] ?? name, "stream-bayes"];
  document.title = subject.filter(Boolean).join(" · ");
  render(document.getElementById("page"), [
    h(
      "header",
      null,
      h("span.brand", null, "stream-bayes"),
      h(
        "nav",
        { "aria-label": "Models" },
        models.value && tabs(models.value, overview, health, name, other),
      ),
      status({ stale, outage, isConnected: models.value }, overview[name]),
    ),
    (stale || outage) &&
      h("div.stale", null, notice(stale ? staleWords(stale) : outageWords(...outage))),
    h("main", { key: other ?? `model ${name}`, class: stale && "old" }, main),
  ]);
}

function content(other, name, models) {
  if (other === "health") return healthView();
  if (!models.value) return pending(models);
  if (other === "changes") return changesView(models.value);
  if (!Object.hasOwn(models.value, name)) {
    return unknown(`there is no model "${name}".`, {}, "Open the first model");
  }
  const model = { name, ...models.value[name] };
  return (VIEWS[model.kind] ?? plainView)(model);
}

const staleWords = ({ why, age }) =>
  `${why} ${age === null ? "" : `These figures are ${duration(age)} old. `}Trying again.`;

const outageWords = (source, { problem }) =>
  `Nothing comes from ${source}, so these figures may be old: ${problem}`;

const needsALook = (figures) =>
  figures.warnings.length > 0 ||
  figures.experiments?.some(needsAttention) ||
  figures.incidents?.some((one) => !one.end && one.pages) ||
  (figures.kind === "classifier" && hasFallen(figures));

function tabs(models, overview, health, open, other) {
  const tab = (view, isOpen, name, isFlagged) =>
    link(
      view,
      { key: JSON.stringify(view), "aria-current": isOpen ? "page" : null },
      name,
      isFlagged && h("span.flag", { role: "img", "aria-label": "needs a look" }, "!"),
    );
  const isUnwell =
    Object.values(health?.sources ?? {}).some((source) => source.problem) ||
    Object.values(overview).some((figures) => figures.rejected);
  const isFlagged = (model) => Object.hasOwn(overview, model) && needsALook(overview[model]);
  return [
    Object.keys(models).map((model) => tab({ model }, model === open, model, isFlagged(model))),
    Object.entries(OTHER_TABS).map(([key, name]) =>
      tab({ [key]: true }, key === other, name, key === "health" && isUnwell),
    ),
  ];
}

function status({ stale, outage, isConnected }, figures) {
  const isOver = figures?.experiments?.every((one) => one.ended);
  const [age, slow] = [!isOver && staleFor(figures?.as_of), slowness()];
  const [, tone, words] = [
    [saved, "idle", saved && `Saved ${moment(saved.at).slice(0, 16)} UTC`],
    [access.isLocked, "idle", "Locked"],
    [stale, "bad", "Not live"],
    [figures?.stopped, "bad", "Stopped"],
    [outage, "bad", "Source down"],
    [age, "warn", age && `No events for ${duration(age)}`],
    [slow, "warn", slow && `${duration(slow)} old`],
    [isConnected, "good", "Live"],
    [true, "idle", "Connecting"],
  ].find(([holds]) => holds);
  return h("span.status", { class: tone, role: "status" }, words);
}

drawWith(() => following(draw));
for (const event of ["hashchange", "popstate", "resize"]) addEventListener(event, redraw);
redraw();
