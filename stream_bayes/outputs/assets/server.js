// What the views ask a server for. Addresses are relative, so that the page works under any path.

import { load } from "./loading.js";

const PULSE_SAMPLES = 600;
const SELDOM_MS = 4000;

const given = (values) => Object.entries(values).filter(([, value]) => (value ?? "") !== "");
const query = (values) => new URLSearchParams(given(values));
const modelPath = (name, job) => `v1/models/${encodeURIComponent(name)}/${job}`;
const taking = (answer, take) => ({ ...answer, value: answer.value && take(answer.value) });

/** Samples of each source's speed and lag since the page opened. */
export const pulse = [];

function onAnswer({ sources }) {
  pulse.push({ time: Date.now() * 1000, sources });
  if (pulse.length > PULSE_SAMPLES) pulse.shift();
}

/** It is cheap, so it also tells a server that hangs from a report that is slow. */
export const health = () => load("v1/health", { patience: 2500, onAnswer });

export const models = () => load("v1/models", { every: SELDOM_MS });

/** Every model's figures, without rows. */
export const overview = (isShown) =>
  taking(load("v1/report?rows=0", { every: isShown ? 1000 : SELDOM_MS }), (one) => one.models);

/** `choice` has the route's parameters. See `load` for the `slot`. */
export function report(model, { group, ...choice }, slot) {
  const path = `v1/report?${query({ model, ...choice, group: group && JSON.stringify(group) })}`;
  return taking(load(path, { slot: slot && `${model} ${slot}` }), (one) => one.models[model]);
}

export function history(model, groups, { prior, ...period } = {}) {
  const body = { groups, ...Object.fromEntries(given({ prior, ...period })) };
  // A tried prior may change what the columns are, so it is another subject than the model's own.
  const slot = JSON.stringify([model, groups, period, Boolean(prior)]);
  return load(modelPath(model, "history"), { body, slot });
}

export const predict = (model, features) =>
  load(modelPath(model, "predict"), { body: { features }, slot: `${model} prediction` });

export const rejects = () => load("v1/rejects", { every: 2000 });
export const changes = (choice) => load(`v1/changes?${query(choice)}`, { every: 2000 });
