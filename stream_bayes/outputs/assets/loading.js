// Keeping fresh what is being looked at, and nothing else. A view calls `load` as it is drawn,
// and each request is repeated for as long as some view goes on asking for it.

import { redraw } from "./drawing.js";

const TICK_MS = 200;
const USUAL_MS = 1000;
const STALE_MS = 3000;
const SLOW_MS = 5000;
const TOKEN = `stream-bayes token ${location.pathname}`;
const NO_ANSWER = "The server doesn't answer.";

const requests = new Map();
const slots = new Map();
let wanted = new Set();
let wasStale = false;

export const access = { isLocked: false };
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function useToken(token) {
  sessionStorage.setItem(TOKEN, token);
  access.isLocked = false;
  redraw();
}

/**
 * Gives the latest `value`, and the `error` if the last try failed. Until a new request has its
 * answer, the last value of its `slot` stands in: requests in one slot must be of one subject.
 */
export function load(path, { body, slot, every = USUAL_MS, patience = 60_000, onAnswer } = {}) {
  const key = JSON.stringify([path, body]);
  if (!requests.has(key)) requests.set(key, { path, body, slot, patience, onAnswer, due: 0 });
  const request = Object.assign(requests.get(key), { every });
  wanted.add(key);
  if (slot && request.value) slots.set(slot, request);
  const { value, error, isRefused } = request;
  return {
    value: value ?? (error && error !== NO_ANSWER ? undefined : slots.get(slot)?.value),
    error,
    isRefused,
    isOwn: !!value,
  };
}

/** Run a drawing of the page, and then follow just the requests that it made. */
export function following(draw) {
  wanted = new Set();
  draw();
  const used = new Set([...wanted].map((key) => requests.get(key).slot));
  for (const slot of slots.keys()) if (!used.has(slot)) slots.delete(slot);
  for (const [key, request] of requests) {
    if (!wanted.has(key) && !request.controller) requests.delete(key);
  }
  sendDue();
}

/** Null while live. Otherwise why not and, if there are figures, their `age` in seconds. */
export function staleness() {
  const now = performance.now();
  const behind = [...wanted]
    .map((key) => requests.get(key))
    .filter((one) => one.isDown || (one.value && one.controller && now - one.sent > STALE_MS));
  const shown = behind.filter((one) => one.value);
  if (!shown.length && !behind.some((one) => one.error === NO_ANSWER)) return null;
  // What is seldom asked for, such as the tabs' flags, is not what the reader is looking at.
  const often = Math.min(...shown.map((one) => one.every));
  const answers = shown.filter((one) => one.every === often).map((one) => one.answered);
  return {
    why: behind.find((one) => one.isDown)?.error ?? "The server is slow to answer.",
    age: shown.length ? (now - Math.min(...answers)) / 1000 : null,
  };
}

/** Seconds since the oldest figures in view were asked for, once that is too long to be live. */
export function slowness() {
  const ages = [...wanted]
    .map((key) => requests.get(key))
    .filter((one) => one.every <= USUAL_MS && !one.isRefused)
    .map((one) => (one.value ? one : slots.get(one.slot)))
    .filter(Boolean)
    .map((one) => performance.now() - one.asked);
  const oldest = Math.max(0, ...ages);
  return oldest > SLOW_MS ? oldest / 1000 : null;
}

function sendDue() {
  if (access.isLocked) return;
  // One request at a time in a slot, so that a dragged slider can't flood the server.
  const busy = new Set([...requests.values()].map((one) => one.controller && one.slot));
  for (const key of wanted) {
    const request = requests.get(key);
    const mayWait = request.controller || (document.hidden && request.value);
    if (mayWait || (request.slot && busy.has(request.slot))) continue;
    if (request.due <= performance.now()) send(request);
  }
}

async function send(request) {
  const { text: before, error: earlier } = request;
  Object.assign(request, { controller: new AbortController(), sent: performance.now() });
  const { text, status, error } = await answerTo(request);
  const now = performance.now();
  const isRefused = status >= 400 && status < 500;
  // A slow report is asked for less often, to leave the server time for counting.
  const pause = Math.max(request.every, 2 * (now - request.sent));
  const isDown = Boolean(error) && !isRefused;
  Object.assign(request, { controller: null, error, isRefused, isDown });
  request.due = now + (isDown ? 500 : Math.min(pause, 20_000));
  if (status === 401) [access.isLocked, request.error, request.due] = [true, undefined, 0];
  if (!error) {
    if (text !== before) Object.assign(request, { text, value: JSON.parse(text) });
    Object.assign(request, { asked: request.sent, answered: now });
    request.onAnswer?.(request.value);
    if (earlier === NO_ANSWER && request.onAnswer) retryAll(request.sent);
  }
  if (error || earlier || text !== before || request.onAnswer) redraw();
}

/** The server is back. What was sent while it was away may never be answered. */
function retryAll(since) {
  for (const request of requests.values()) {
    if (request.sent < since) request.controller?.abort();
    request.due = 0;
  }
}

async function answerTo({ path, body, patience, controller }) {
  try {
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: {
        ...(body && { "Content-Type": "application/json" }),
        ...(hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` }),
      },
      cache: "no-store",
      signal: AbortSignal.any([controller.signal, AbortSignal.timeout(patience)]),
    });
    const { ok, status, headers } = response;
    // What a proxy says in the server's place is seldom JSON.
    const isJson = headers.get("Content-Type")?.includes("json");
    if (ok && isJson) return { text: await response.text() };
    const error = isJson && (await response.json()).error;
    return { status, error: error || `The server answered ${status}, without figures.` };
  } catch {
    return { error: NO_ANSWER };
  }
}

setInterval(() => {
  sendDue();
  const isStale = staleness() !== null || slowness() !== null;
  if (isStale || wasStale) redraw();
  wasStale = isStale;
}, TICK_MS);
