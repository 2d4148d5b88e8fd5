// The page's frame, and its start.

import { h, render } from "./dom.js";
import { counted } from "./format.js";
import { saved } from "./given.js";
import { healthView, rejectsIn } from "./health.js";
import { refresh } from "./refresh.js";
import { changes, modelState, state } from "./state.js";
import { tokenForm } from "./token.js";
import { HEALTH, addressOf, currentModel, viewOf } from "./views.js";
import { link, notice, waiting } from "./widgets.js";

function draw() {
  const model = currentModel();
  document.title = model ? `${model.name} · stream-bayes` : "stream-bayes";
  render(document.getElementById("page"), [
    h("header", null, h("span.brand", null, "stream-bayes"), tabs(model), status(model)),
    h(
      "main",
      { key: model ? addressOf(model.name) : HEALTH },
      state.trouble &&
        notice(`${state.trouble} Trying again${state.report ? "; these figures may be old" : ""}.`),
      content(model),
    ),
  ]);
}

function content(model) {
  if (state.needsToken) return tokenForm();
  if (location.hash === HEALTH && (state.report || state.health)) return healthView();
  if (!model?.figures) return !state.trouble && waiting("Loading…");
  return [
    warningsOf(model.figures).map(notice),
    viewOf(model.figures).show(model),
    h(
      "footer",
      null,
      `${counted(model.figures.events, "event")} counted`,
      model.figures.rejected > 0 && [
        " · ",
        link(HEALTH, null, `${counted(model.figures.rejected, "event")} rejected`),
      ],
    ),
  ];
}

const warningsOf = (figures) => viewOf(figures).warnings?.(figures) ?? figures.warnings;

const needsALook = (figures) =>
  warningsOf(figures).length > 0 ||
  [...(figures.overall ?? []), ...figures.rows].some((row) => row.early_warning);

function tabs(model) {
  const tab = (href, open, name, warned) =>
    link(
      href,
      { key: href, "aria-current": open ? "page" : null },
      name,
      warned && h("span.flag", { role: "img", "aria-label": "needs a look" }, "!"),
    );
  const models = Object.entries(state.report?.models ?? {});
  const troubled = Object.values(state.health?.sources ?? {}).some((source) => source.problem);
  return h(
    "nav",
    { "aria-label": "Models" },
    models.map(([name, figures]) =>
      tab(addressOf(name), name === model?.name, name, needsALook(figures)),
    ),
    (state.report || state.health) &&
      tab(HEALTH, location.hash === HEALTH, "Health", troubled || rejectsIn(models) > 0),
  );
}

function status(model) {
  const [kind, words] = saved
    ? ["idle", "Saved report"]
    : state.needsToken
      ? ["idle", "Locked"]
      : state.trouble
        ? ["bad", "Not live"]
        : state.report
          ? model?.figures?.stopped
            ? ["bad", "Stopped"]
            : ["good", "Live"]
          : ["idle", "Connecting"];
  return h("span.status", { class: kind, role: "status" }, words);
}

changes.addEventListener("draw", draw);
addEventListener("hashchange", draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
if (saved) {
  state.report = saved.report;
  for (const [name, figures] of Object.entries(saved.report.models)) {
    Object.assign(modelState(name), { figures, curves: saved.curves[name] });
  }
} else {
  changes.addEventListener("fetch", refresh);
  addEventListener("hashchange", refresh);
  document.addEventListener("visibilitychange", refresh);
  refresh();
}
draw();
