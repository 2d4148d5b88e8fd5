// A box to try a prediction. Nothing typed here is learned, and the answer follows the model.

import { data } from "./data.js";
import { h } from "./dom.js";
import { redraw } from "./drawing.js";
import { chance, listed, number } from "./format.js";
import { saved } from "./given.js";
import { bar, card, waiting } from "./widgets.js";

const MOST_CLASSES = 5;
const BIN = /^(-?[\d.e+-]+) to (-?[\d.e+-]+)$/;

const typedFor = new Map();

export function predictionCard(model, { features, telling, typical }) {
  if (saved) return null;
  const typed = typedFor.get(model.name) ?? new Map();
  const fill = (values) => {
    typedFor.set(model.name, values);
    redraw();
  };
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
        oninput: (event) => fill(typed.set(feature, event.target.value)),
      }),
      h(
        "datalist",
        { id: `values-${at}` },
        telling
          .filter((one) => one.feature === feature)
          .map((one) => h("option", null, sample(model, one))),
      ),
    );
  const example = ([name, values]) => {
    const onclick = () => fill(new Map(Object.entries(values)));
    return h("button.secondary", { key: name, type: "button", onclick }, `Typical of ${name}`);
  };
  const given = [...typed].filter(([, value]) => value.trim());
  return card(
    {
      title: "Try a prediction",
      note: "Fill in any of the fields. Nothing is learned from them.",
      tools: h("div.entry", null, Object.entries(typical).map(example)),
    },
    h(
      "div.halves",
      null,
      h("div.fields", null, features.map(field)),
      h(
        "div.answer",
        { "aria-live": "polite" },
        answer(model.settings, given.length ? data.predict(model.name, Object.fromEntries(given)) : {}),
      ),
    ),
  );
}

/** A number's value is reported as its bin, whose middle stands for it. */
function sample(model, { feature, value }) {
  const [, low, high] = (listed(model.settings.number).includes(feature) && value.match(BIN)) || [];
  return low ? String(Number(((Number(low) + Number(high)) / 2).toPrecision(3))) : value;
}

function answer({ abstain }, { value, error }) {
  if (error) return h("p.error", { role: "alert" }, error);
  if (!value) return waiting("The answer appears here as you type.");
  const { decision, probabilities, reasons, abstained, costs } = value;
  const likeliest = Object.entries(probabilities).sort(([, one], [, other]) => other - one);
  const shown = likeliest.filter(([name], place) => place < MOST_CLASSES || name === decision);
  const risks = Object.entries(costs)
    .sort(([, one], [, other]) => one - other)
    .slice(0, MOST_CLASSES)
    .map(([name, cost]) => `${name} ${number(cost)}`)
    .join(", ");
  return [
    h("p.decision", null, abstained ? "Ask a person" : (decision ?? "No decision")),
    h(
      "div.meters",
      null,
      shown.map(([name, probability]) => [
        h("span", null, name),
        bar(probability, name === decision ? "served" : "prior"),
        h("span.reading", null, chance(probability)),
      ]),
    ),
    abstained
      ? h("p.note", null, `Asking costs ${number(abstain)}, and each answer more: ${risks}.`)
      : likeliest[0]?.[1] > probabilities[decision] &&
        h("p.note", null, "It is not the likeliest class, but the cheapest to be wrong about."),
    reasons.length
      ? h("ul.reasons", null, reasons.map(reason))
      : h("p.note", null, "None of these values moves it, so this is its answer to an event with no values."),
  ];
}

const reason = ({ feature, value, weight, class: favoured }) =>
  h(
    "li",
    null,
    h("span", null, h("span.note", null, `${feature} `), h("strong", null, value)),
    h("span.reading", null, `${number(Math.abs(weight), 1)} for ${favoured}`),
  );
