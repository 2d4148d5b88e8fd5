// A box to try a prediction. Nothing typed here is learned.

import { h } from "./dom.js";
import { chance, number } from "./format.js";
import { saved } from "./given.js";
import * as server from "./server.js";
import { choose } from "./state.js";
import { bar, card, waiting } from "./widgets.js";

const TYPING_MS = 200;
const MOST_CLASSES = 5;
const MOST_EXAMPLES = 3;
const BIN = /^(-?[\d.e+-]+) to (-?[\d.e+-]+)$/;

let typing;

export function predictionCard(model) {
  if (saved) return null;
  const { features, telling } = model.figures;
  const typed = (model.typed ??= new Map());
  const field = ({ feature }, at) =>
    h(
      "label.field",
      { key: feature },
      h("span.note", null, feature),
      h("input", {
        list: `values-${at}`,
        autocomplete: "off",
        autocapitalize: "off",
        value: typed.get(feature) ?? "",
        oninput: (event) => fill(model, typed.set(feature, event.target.value)),
      }),
      h(
        "datalist",
        { id: `values-${at}` },
        telling
          .filter((one) => one.feature === feature)
          .map((one) => h("option", null, sample(one.value))),
      ),
    );
  return card(
    {
      title: "Try a prediction",
      note: "Fill in any of the fields. Nothing is learned from them.",
      tools: examples(model),
    },
    h(
      "div.halves",
      null,
      h("div.fields", null, features.map(field)),
      h("div.answer", { "aria-live": "polite" }, answer(model)),
    ),
  );
}

/** A number's value is reported as its bin, whose middle stands for it. */
function sample(value) {
  const [, low, high] = value.match(BIN) ?? [];
  return low ? String(Number(((Number(low) + Number(high)) / 2).toPrecision(3))) : value;
}

/** For a few classes, a button that fills each field with its most telling value. */
function examples(model) {
  const byClass = [...Map.groupBy(model.figures.telling, (one) => one.favours)].slice(
    0,
    MOST_EXAMPLES,
  );
  const example = (values) =>
    new Map(values.toReversed().map((one) => [one.feature, sample(one.value)]));
  return h(
    "div.entry",
    null,
    byClass.map(([name, values]) =>
      h(
        "button.secondary",
        { key: name, type: "button", onclick: () => fill(model, example(values)) },
        `Typical of ${name}`,
      ),
    ),
  );
}

function fill(model, typed) {
  choose(model, { typed });
  clearTimeout(typing);
  typing = setTimeout(predict, TYPING_MS, model);
}

async function predict(model) {
  const given = [...model.typed].filter(([, value]) => value.trim());
  const asked = (model.asked = Symbol());
  const predicted = given.length
    ? await server
        .predict(model.name, Object.fromEntries(given))
        .catch((error) => ({ error: server.troubleOf(error) }))
    : null;
  // Answers may come out of order.
  if (asked === model.asked) choose(model, { predicted });
}

function answer({ predicted }) {
  if (!predicted) return waiting("The answer appears here as you type.");
  if (predicted.error) return h("p.error", { role: "alert" }, predicted.error);
  const { decision, probabilities, reasons } = predicted;
  const likeliest = Object.entries(probabilities).sort(([, one], [, other]) => other - one);
  return [
    h("p.decision", null, decision),
    h(
      "div.meters",
      null,
      likeliest
        .slice(0, MOST_CLASSES)
        .map(([name, probability]) => [
          h("span", null, name),
          bar(probability, name === decision ? "served" : "prior"),
          h("span.reading", null, chance(probability)),
        ]),
    ),
    likeliest[0]?.[1] > probabilities[decision] &&
      h("p.note", null, "It is not the likeliest class, but the cheapest to be wrong about."),
    reasons.length
      ? h("ul.reasons", null, reasons.map(reason))
      : h("p.note", null, "None of these values moves it, so this is how common each class is."),
  ];
}

const reason = ({ feature, value, weight }) =>
  h(
    "li",
    null,
    h("span", null, h("span.note", null, `${feature} `), h("strong", null, value)),
    h(
      "span.reading",
      { class: weight > 0 ? "good" : "bad" },
      `${number(Math.abs(weight), 1)} ${weight > 0 ? "for" : "against"}`,
    ),
  );
