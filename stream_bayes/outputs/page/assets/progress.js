// A row's history, and its horizontal axis: a count on a log or an even scale, or time.

import { groupKey, moment } from "./format.js";
import { saved } from "./given.js";
import { choose, state } from "./state.js";
import { switcher, waiting } from "./widgets.js";

const FLICKER_MS = 400;

/** A `row` and its `columns`. Another row's stay a moment, in case the chosen one's come soon. */
export function historyOf(model, row) {
  const curve = model.curves.find((curve) => groupKey(curve.group) === groupKey(row.group));
  if (curve || saved) {
    clearTimeout(model.clearing);
    Object.assign(model, { drawn: curve && { row, columns: curve.columns }, clearing: null });
  } else if (model.drawn) {
    model.clearing ??= setTimeout(choose, FLICKER_MS, model, { drawn: null, clearing: null });
  }
  return model.drawn;
}

/** In place of a chart. `words` are for a history that is there, and empty. */
export function noHistory(drawn, words) {
  if (drawn) return waiting(words);
  if (saved) return waiting("This history was not saved with the page.");
  const trouble = state.historyTrouble;
  return waiting(trouble ? `The history could not be loaded. ${trouble}` : "Loading…");
}

/** The axis that `model[choice]` names, with the control that changes it. */
export function progress(model, choice, { counts, times, noun, start = "log" }) {
  const options = [["log", "Log"], ["even", "Linear"], ...(times ? [["time", "Time"]] : [])];
  const scale = [model[choice], start, "even"].find((one) => options.some(([is]) => is === one));
  return {
    scale,
    x: scale === "time" ? times.map(moment) : counts,
    axis:
      scale === "time"
        ? { type: "date", title: "time, UTC", showgrid: false, nticks: 6 }
        : scale === "log"
          ? logAxis(counts, noun)
          : { type: "linear", title: noun, showgrid: false, range: [0, Math.max(5, ...counts)] },
    control: switcher("Horizontal axis", options, scale, (to) => choose(model, { [choice]: to })),
  };
}

export function logAxis(counts, noun) {
  const last = Math.log10(Math.max(10, ...counts));
  const first = Math.min(Math.log10(counts.find((count) => count > 0) ?? 1), last - 1);
  return {
    type: "log",
    title: `${noun}, log scale`,
    range: [first - 0.02, last + 0.01],
    dtick: last - first > 2 ? 1 : "D2",
    minorloglabels: "complete",
    tickformat: last > 4.5 ? "~s" : ",d",
    showgrid: false,
    ticks: "outside",
  };
}
