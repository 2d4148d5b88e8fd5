// Looking back: the control for `since`, `until` and `step`.

import { address, change } from "./address.js";
import { h } from "./dom.js";
import { saved } from "./given.js";

const STEPS = ["5m", "1h", "1d", "7d"];
const NO_PERIOD = { since: null, until: null, step: null };

/** The period in the address. A saved page has only the one that it was saved with. */
export function period() {
  const { since, until, step } = saved ? saved.view : address();
  return { since, until, step, isSet: Boolean(since || until || step) };
}

export function periodControl({ hasSteps } = {}) {
  if (saved) return null;
  const chosen = period();
  const time = (key, words) =>
    h(
      "label.rank",
      null,
      words,
      h("input", {
        type: "datetime-local",
        // Set only when the address changes, or it would wipe a time that is half typed.
        draw: (input) => {
          if (input.shown !== chosen[key]) input.value = inUtc((input.shown = chosen[key]));
        },
        onchange: ({ target }) => {
          target.shown = target.value ? `${target.value.slice(0, 16)}:00Z` : undefined;
          change({ [key]: target.shown }, { replace: Boolean(chosen[key]) });
        },
      }),
    );
  const steps = [...new Set([...STEPS, chosen.step ?? STEPS[0]])];
  return h(
    "div.period",
    { role: "group", "aria-label": "Look back" },
    time("since", "Since"),
    time("until", "Until"),
    h("span.note", null, "UTC"),
    hasSteps &&
      h(
        "label.rank",
        null,
        "Step",
        h(
          "select",
          {
            value: chosen.step ?? "",
            onchange: (event) => change({ step: event.target.value || null }),
          },
          h("option", { value: "" }, "none"),
          steps.map((step) => h("option", { value: step }, step)),
        ),
      ),
    chosen.isSet &&
      h("button.secondary", { type: "button", onclick: () => change(NO_PERIOD) }, "Back to now"),
  );
}

function inUtc(text = "") {
  const time = Date.parse(/[T ]\d\d:[\d:.]+$/.test(text) ? `${text}Z` : text);
  return Number.isNaN(time) ? "" : new Date(time).toISOString().slice(0, 16);
}
