// The address says what is being looked at: #model=shop&experiment=pricing&goal=refund.

import { h } from "./dom.js";
import { redraw } from "./drawing.js";

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** A key that is `true` stands alone, as in #health. */
function hashOf(view) {
  const parts = Object.entries(view)
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([key, value]) => (value === true ? key : new URLSearchParams({ [key]: value })));
  return `#${parts.join("&")}`;
}

/** With `replace`, as for each letter typed, Back skips this step. */
export function open(view, { replace = false } = {}) {
  // In a notebook's frame, a bare "#…" would lead to the notebook's own address.
  const url = location.href.split("#")[0] + hashOf(view);
  if (url !== location.href) history[replace ? "replaceState" : "pushState"](null, "", url);
  redraw();
}

export const change = (changes, options) => open({ ...address(), ...changes }, options);

export function link(view, properties, ...children) {
  const onclick = (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    open(view);
    scrollTo(0, 0);
  };
  return h("a", { href: hashOf(view), onclick, ...properties }, children);
}

/** A group's values as one word of an address: the value itself, or else a JSON list. */
export function wordOf(values) {
  const isPlain = values.length === 1 && values[0] && !values[0].startsWith("[");
  return isPlain ? values[0] : JSON.stringify(values);
}

/** The group that a word names, or null if it can't be one with these fields. */
export function groupOf(word, fields) {
  let values = [word];
  try {
    if (word.startsWith("[")) values = JSON.parse(word);
  } catch {
    return null;
  }
  const fits =
    values.length === fields.length && values.every((one) => typeof (one ?? "") === "string");
  return fits ? Object.fromEntries(fields.map((field, at) => [field, values[at]])) : null;
}
