// The prior behind a row, and the control that tries another. The server does the sums.

import { address, change } from "./address.js";
import { data } from "./data.js";
import { h } from "./dom.js";
import { counted, priorPercent, rounded } from "./format.js";
import { saved } from "./given.js";
import { card, switcher } from "./widgets.js";

const PRESETS = [
  ["", "As set"],
  ["flat", "Flat"],
  ["jeffreys", "Jeffreys"],
  ["pooled", "Pooled"],
];
const RATES = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5];
const PERCENTS = [
  ...RATES,
  ...Array.from({ length: 99 }, (_, at) => at + 1),
  ...RATES.map((percent) => 100 - percent).reverse(),
];
const STRENGTHS = [
  0,
  ...[1, 10, 100, 1e3, 1e4].flatMap((ten) => [1, 2, 3, 5].map((n) => n * ten)),
  1e5,
];

let accepted = [];

/** The `prior` in the address once the server accepts it, and until then the last that it did. */
export function triedPrior(model) {
  const typed = (!saved && address().prior?.trim()) || null;
  const answer = typed ? data.report(model, { rows: 0, prior: typed }, "prior") : { isOwn: true };
  accepted = accepted.filter((one) => one.model === model && one.prior !== typed);
  if (!typed) accepted = [];
  else if (answer.isOwn) accepted.push({ model, prior: typed });
  // On the way to a refused 50%:1,000 the server accepted 50%:1, which nobody meant.
  if (answer.isRefused) accepted = accepted.filter((one) => !typed.startsWith(one.prior));
  return { prior: accepted.at(-1)?.prior ?? null, refusal: answer.isRefused && answer.error };
}

export const worthOf = (strength, noun) =>
  strength > 0 && strength < 10 && !Number.isInteger(rounded(strength))
    ? `${Number(strength.toPrecision(2))} ${noun}s`
    : counted(Math.round(strength), noun);

/** A Beta prior is the posterior less the counts. Its `rate` is null if it has no single peak. */
export function priorOf({ alpha, beta, successes, trials, prior_rate, prior_weight: weight }) {
  if (!alpha) return null;
  const [a, b] = [alpha - successes, beta - (trials - successes)].map((n) => Number(n.toFixed(6)));
  const strength = trials && weight < 1 ? (trials * weight) / (1 - weight) : a + b - 2;
  return { alpha: a, beta: b, strength: Math.max(strength, 0), rate: prior_rate };
}

export function priorCard({ prior, refusal }, row, noun, effect = "") {
  if (saved) return null;
  const tried = address().prior ?? "";
  // The sliders follow what is asked for at once, and otherwise show what the report used.
  const asked =
    !refusal &&
    tried
      .match(/^(\d+\.?\d*)%:(\d+\.?\d*)$/)
      ?.slice(1)
      .map(Number);
  const used = priorOf(row);
  const [percent, strength] = asked || [priorPercent(used?.rate ?? 0.5), used?.strength ?? 0];
  const tryPrior = (text) => change({ prior: text || null }, { replace: true });
  return card(
    { title: "Try another prior", note: `It changes this page only. ${effect}` },
    slider("Rate", `${percent}%`, PERCENTS, percent, (to) =>
      tryPrior(`${to}%:${Math.round(strength) || 10}`),
    ),
    slider("Worth", worthOf(strength, noun), STRENGTHS, strength, (to) =>
      tryPrior(`${percent}%:${to}`),
    ),
    h(
      "div.entry",
      null,
      switcher("Named priors", PRESETS, tried, tryPrior),
      h("input", {
        "aria-label": "Prior",
        "aria-invalid": Boolean(refusal),
        placeholder: "or type 5%:100",
        spellcheck: false,
        autocapitalize: "off",
        value: tried,
        oninput: (event) => tryPrior(event.target.value),
      }),
    ),
    refusal &&
      h("p.error", { role: "alert" }, `${refusal} The page shows ${prior ?? "the prior as set"}.`),
  );
}

function slider(name, words, stops, value, pick) {
  const distances = stops.map((stop) => Math.abs(stop - value));
  return h(
    "label.slider",
    null,
    h("span", null, name),
    h("input", {
      type: "range",
      max: stops.length - 1,
      value: distances.indexOf(Math.min(...distances)),
      "aria-label": name,
      "aria-valuetext": words,
      oninput: (event) => pick(stops[event.target.value]),
    }),
    h("span.reading", null, words),
  );
}
