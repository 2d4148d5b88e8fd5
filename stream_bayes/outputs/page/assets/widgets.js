// Small pieces that every view is made of.

import { h } from "./dom.js";

export const card = ({ title, note, tools }, ...content) =>
  h(
    "section.card",
    null,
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
    null,
    h("h1", null, name, detail && h("span", null, ` / ${detail}`)),
    h("p.note", null, note),
  );

/** In a notebook's frame, a plain link to "#…" would lead to the notebook's own address. */
export function link(hash, properties, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    location.hash = hash;
  };
  return h("a", { href: hash, onclick, ...properties }, children);
}

export const SERIES_TONES = 6;
export const seriesTone = (place) => `series-${place ? 1 + ((place - 1) % (SERIES_TONES - 1)) : 0}`;

export const badge = (tone, words) => h("span.badge", { class: tone }, words);
export const notice = (text) => h("p.notice", null, text);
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
