// A history's horizontal axis: a count on a log or an even scale, or time.

import { choose } from "./drawing.js";
import { logAxis, timeAxis } from "./scales.js";
import { switcher, waiting } from "./widgets.js";

const chosen = {};

/** In place of a chart. `words` are for a history that is there, and empty. */
export function noHistory({ value, error }, words) {
  return waiting(value ? words : error ? `The history could not be loaded. ${error}` : "Loading…");
}

/** The axis that the reader chose for this chart, with the control that changes it. */
export function progress(chart, { counts, times, noun, start = "log" }) {
  const options = [["log", "Log"], ["even", "Linear"], ...(times ? [["time", "Time"]] : [])];
  const scale = [chosen[chart], start, "even"].find((one) => options.some(([is]) => is === one));
  return {
    scale,
    x: scale === "time" ? times : counts,
    axis:
      scale === "time"
        ? timeAxis(times)
        : scale === "log"
          ? logAxis(counts, noun)
          : { title: noun, range: [0, Math.max(5, ...counts)] },
    control: switcher("Horizontal axis", options, scale, (to) => choose(chosen, { [chart]: to })),
  };
}
