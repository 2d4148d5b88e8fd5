// What was counted: a model's sources and settings, and how far its events go.

import { link } from "./address.js";
import { h } from "./dom.js";
import { counted, moment } from "./format.js";
import { saved } from "./given.js";
import { card, facts } from "./widgets.js";

const isTable = (value) => value?.constructor === Object;

function written(value) {
  if (Array.isArray(value)) return value.map(written).join(value.some(isTable) ? "; " : ", ");
  if (!isTable(value)) return String(value);
  // A goal's condition leads.
  return Object.entries({ ...(value.when && { when: value.when }), ...value })
    .map(([key, inner]) => `${key}: ${written(inner)}`)
    .join(", ");
}

/** By their names in a config. A table of tables, such as the goals, gets a line for each. */
const lines = (settings) =>
  Object.entries(settings).flatMap(([key, value]) =>
    isTable(value) && Object.values(value).every(isTable)
      ? Object.entries(value).map(([name, inner]) => [`${key}.${name}`, written(inner)])
      : [[key, written(value)]],
  );

export function aboutCard(model, { events, rejected, as_of: asOf }, settings = model.settings) {
  const counts = [
    `${counted(events, "event")} counted`,
    rejected > 0 && [", ", link({ health: true }, null, `${counted(rejected, "event")} rejected`)],
  ];
  return card(
    { title: "What was counted" },
    h(
      "div.halves",
      null,
      facts([
        saved && ["Saved", `${moment(saved.at)} UTC`],
        ["Source", model.sources.join(", ")],
        ["Events", counts],
        asOf && ["Complete up to", `${moment(asOf)} UTC`],
        saved?.prior && ["Prior tried", saved.prior],
      ]),
      facts(lines(settings)),
    ),
  );
}
