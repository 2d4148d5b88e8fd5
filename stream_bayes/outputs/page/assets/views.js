// Which tab is open, and how each kind of model is shown. A view has `show(model)` and, if it
// draws curves, `groups(figures, model)`: those whose history it needs.

import * as classifier from "./classifier.js";
import * as experiment from "./experiment.js";
import * as plain from "./plain.js";
import * as rate from "./rate.js";
import { modelState, state } from "./state.js";

const VIEWS = new Map(Object.entries({ rate, experiment, classifier }));

export const HEALTH = "#health";
export const addressOf = (name) => `#${new URLSearchParams({ model: name })}`;
export const viewOf = (figures) => VIEWS.get(figures.kind) ?? plain;

/** Null on the tab for health, and until there is a report. */
export function currentModel() {
  const names = Object.keys(state.report?.models ?? {});
  if (location.hash === HEALTH || !names.length) return null;
  const named = new URLSearchParams(location.hash.slice(1)).get("model");
  return modelState(names.includes(named) ? named : names[0]);
}
