// A chart's axes: where a value goes, and which values get a tick.

import { clamp, compact, moment, number, rate } from "./format.js";

const [SECOND, MINUTE, HOUR, DAY] = [1e6, 60e6, 3600e6, 86_400e6];
const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 4, 7, 14].map((n) => n * DAY),
];

/** An axis has a `range`, and a `kind`: number, percent, log or time. */
export function scale({ kind, range }, from, to) {
  const bent = kind === "log" ? Math.log10 : (value) => value;
  const [low, high] = range.map(bent);
  // Far beyond the edge, a browser draws lines wrongly.
  return (value) => from + (to - from) * clamp((bent(value) - low) / (high - low || 1), -50, 50);
}

/** At most about so many pairs of a value and its words. */
export function ticks({ kind, range: [low, high] }, most) {
  if (kind === "time") return timeTicks(low, high, most);
  if (kind === "log" && high / low >= 8) return logTicks(low, high, most);
  const rough = (high - low) / most;
  const ten = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((times) => times * ten >= rough * 0.999) * ten;
  const digits = (size) => clamp(-Math.floor(Math.log10(size) + 1e-9), 0, 10);
  return multiples(low, high, step).map((value) => [
    value,
    kind === "percent"
      ? rate(value, digits(100 * step))
      : step >= 1e4 && high < 50 * step
        ? compact(value)
        : number(value, digits(step)),
  ]);
}

/** With a little room, and within `limits`. */
export function rangeOf(values, limits = [-Infinity, Infinity]) {
  const known = values.filter(Number.isFinite);
  if (!known.length) return [0, 1];
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const room = (high - low) / 14 || Math.abs(high) / 10 || 0.05;
  return [Math.max(low - room, limits[0] - room / 4), Math.min(high + room, limits[1] + room / 4)];
}

export function logAxis(counts, noun) {
  const last = Math.max(10, ...counts);
  const first = Math.min(counts.find((count) => count > 0) ?? 1, last / 10);
  return { kind: "log", title: `${noun}, log scale`, range: [first, last] };
}

export function timeAxis(times) {
  const [first, last] = [times[0], times.at(-1)];
  return { kind: "time", title: "time, UTC", range: [Math.min(first, last - 5 * SECOND), last] };
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: length || 0 }, (_, at) => (first + at) * step + 0);
}

function logTicks(low, high, most) {
  const decades = Math.log10(high / low);
  const leads = 3 * decades <= most ? [1, 2, 5] : 2 * decades <= most ? [1, 3] : [1];
  return multiples(Math.log10(low) - 1, Math.log10(high), Math.ceil(decades / most))
    .flatMap((power) => leads.map((lead) => Number(`${lead}e${power}`)))
    .filter((value) => value >= low && value <= high)
    .map((value) => [
      value,
      high > 3e4 ? compact(value) : value < 1 ? `${value}` : number(value, 0),
    ]);
}

function timeTicks(low, high, most) {
  const rough = (high - low) / most;
  const step = TIME_STEPS.find((one) => one >= rough);
  if (step) return multiples(low, high, step).map((time) => [time, timeWords(time)]);
  const monthOf = (time) => {
    const date = new Date(time / 1000);
    return 12 * date.getUTCFullYear() + date.getUTCMonth();
  };
  const months =
    [1, 2, 3, 6].find((n) => n * 30 * DAY >= rough) ?? 12 * Math.ceil(rough / 365 / DAY);
  return multiples(monthOf(low), monthOf(high), months)
    .map((month) => 1000 * Date.UTC(Math.floor(month / 12), month % 12))
    .filter((time) => time >= low)
    .map((time) => [time, moment(time).slice(0, 7)]);
}

const DAY_WORDS = new Intl.DateTimeFormat("en-GB", {
  day: "numeric",
  month: "short",
  timeZone: "UTC",
});
const timeWords = (time) => (time % DAY ? moment(time).slice(11) : DAY_WORDS.format(time / 1000));
