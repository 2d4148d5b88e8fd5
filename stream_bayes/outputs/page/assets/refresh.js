// Keeping the state up to date with the server.

import * as server from "./server.js";
import { choose, modelState, state } from "./state.js";
import { currentModel, viewOf } from "./views.js";

const PAUSE_MS = 1000;
const PULSE_SAMPLES = 600;
const WRONG_CALL = [400, 422];

let timer;
let busy = false;
let wanted = false;

/** One round runs at a time, so a dragged slider can't flood the server. */
export async function refresh() {
  wanted = true;
  if (busy) return;
  clearTimeout(timer);
  busy = true;
  wanted = false;
  const started = performance.now();
  try {
    await fetchAll();
    choose(state, { trouble: null, needsToken: false });
  } catch (error) {
    const needsToken = error.status === 401;
    choose(state, { needsToken, trouble: needsToken ? null : server.troubleOf(error) });
  } finally {
    busy = false;
    // A slow report is asked for less often, to leave the server time for counting.
    const pause = Math.max(PAUSE_MS, 2 * (performance.now() - started));
    if (wanted) refresh();
    else if (!state.needsToken && !document.hidden) timer = setTimeout(refresh, pause);
  }
}

async function fetchAll() {
  state.health = await server.health();
  const sample = { time: Date.now() * 1000, sources: state.health.sources };
  state.pulse = [...state.pulse.slice(1 - PULSE_SAMPLES), sample];

  const before = currentModel();
  const { report, prior } = await reportUnder(before);
  state.report = report;
  const model = currentModel();
  if (!model || (before && model !== before)) return;
  const figures = report.models[model.name];
  const view = viewOf(figures);
  await view.fetchMore?.(figures, model, prior);
  const curves = await curvesOf(view.groups?.(figures, model), model, prior);
  Object.assign(modelState(model.name), { figures, curves, prior });
}

/** The figures are good without their history, so its failure empties only the charts. */
async function curvesOf(groups, model, prior) {
  try {
    const curves = groups ? await server.history(model.name, groups, prior) : [];
    state.historyTrouble = null;
    return curves;
  } catch (error) {
    if (error.status === 401) throw error;
    [state.historyTrouble, model.drawn] = [server.troubleOf(error), null];
    return [];
  }
}

/** The report under the prior being tried or, if that is refused, under the last good one. */
async function reportUnder(model) {
  const tried = model?.tried?.trim() || null;
  if (!tried || tried !== model.refused?.prior) {
    try {
      const report = await server.report(tried);
      if (model) model.refused = null;
      return { report, prior: tried };
    } catch (error) {
      if (!(tried && WRONG_CALL.includes(error.status))) throw error;
      model.refused = { prior: tried, message: error.message };
    }
  }
  return { report: await server.report(model.prior), prior: model.prior };
}
