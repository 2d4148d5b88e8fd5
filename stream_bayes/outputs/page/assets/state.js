// What the page knows, and what its reader has chosen.

export const state = {
  report: null,
  health: null,
  /** Samples of each source's speed and lag since the page opened. */
  pulse: [],
  /** Why the figures may be stale. */
  trouble: null,
  /** Why the open view has no history. */
  historyTrouble: null,
  needsToken: false,
};

const models = new Map();

/** One model's figures, curves and choices. They outlast a visit to another tab. */
export function modelState(name) {
  if (!models.has(name)) models.set(name, { name, figures: null, curves: [], prior: null });
  return models.get(name);
}

export const changes = new EventTarget();

/** Change a choice that needs no new figures. */
export function choose(target, choices) {
  Object.assign(target, choices);
  changes.dispatchEvent(new Event("draw"));
}

/** Change a choice, and get the figures that go with it. */
export function ask(target, choices) {
  choose(target, choices);
  changes.dispatchEvent(new Event("fetch"));
}
