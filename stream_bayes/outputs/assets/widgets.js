// Small pieces that every view is made of.

import { link } from "./address.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";

export const card = ({ title, note, tools, ...properties }, ...content) =>
  h(
    "section.card",
    properties,
    h("div.head", null, h("div", null, h("h2", null, title), h("p.note", null, note)), tools),
    content,
  );

/** A large figure, in the colour that its line has in the charts. */
export const tile = (tone, label, value, note) =>
  h(
    "div.tile",
    { class: tone },
    h("div.label", null, label),
    h("div.value", null, value),
    h("div.note", null, note),
  );

export const heading = (name, detail, note) =>
  h(
    "div.title",
    { id: "title" },
    h("h1", null, name, detail && h("span", null, ` / ${detail}`)),
    h("p.note", null, note),
  );

export const SERIES_TONES = 6;
export const seriesTone = (place) => `series-${place ? 1 + ((place - 1) % (SERIES_TONES - 1)) : 0}`;

export const badge = (tone, words) => h("span.badge", { class: tone }, words);
/** What is in backticks is a setting, or a line of a config. */
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", null, part) : part));
export const notice = (text) => h("p.notice", null, withCode(text));
export const waiting = (text) => h("p.waiting", null, text);

/** `share` is from 0 to 1. */
export const bar = (share, tone = "prior") =>
  h("span.bar", { class: tone }, h("span", { style: `width: ${100 * share}%` }));

/** One of a few options, each a pair of a value and its words. */
export const switcher = (label, options, chosen, pick) =>
  h(
    "div.switcher",
    { role: "group", "aria-label": label },
    options.map(([value, words]) =>
      h(
        "button",
        { type: "button", "aria-pressed": value === chosen, onclick: () => pick(value) },
        words,
      ),
    ),
  );

/** In place of figures that have not come: why not. */
export const pending = ({ error }) => waiting(error ? sentence(error) : "Loading…");

/** For an address that names nothing, with a way on. */
export const unknown = (words, view, wayOn) =>
  h("div.waiting", { role: "alert" }, h("h1", null, sentence(words)), link(view, null, wayOn));

/** The one thing to know, in large letters. */
export const banner = ({ tone, sign }, title, ...content) =>
  h(
    "section.card.banner",
    { class: tone },
    h("span.sign", { "aria-hidden": true }, sign),
    h("div", null, h("h2", null, title), content),
  );

/** Pairs of a name and its value. A pair that is false is left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    null,
    pairs.filter(Boolean).map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
