// Figures and names as text.

export const NOTHING = "–";

const formats = new Map();

function written(value, digits, options) {
  const all = { minimumFractionDigits: digits, maximumFractionDigits: digits, ...options };
  const key = JSON.stringify(all);
  // Making a format costs a hundred times what using one does.
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en-US", all));
  return formats.get(key).format(value).replace("-", "−");
}

const orNothing =
  (write) =>
  (value, ...rest) =>
    value === null || value === undefined ? NOTHING : write(value, ...rest);

const SIGNED = { signDisplay: "exceptZero" };

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const count = orNothing((value) => written(value, 0));
export const number = orNothing((value, digits = 3) => written(value, digits));
export const amount = orNothing((value) => written(value, Number.isInteger(value) ? 0 : 2));
export const compact = (value) => written(value, undefined, { notation: "compact" });
export const signed = orNothing((value, digits) => written(value, digits, SIGNED));
export const rate = orNothing((value, digits = 1) => written(value, digits, { style: "percent" }));
/** With two digits of the rarer outcome, so that 0.04% is not 0.0%. */
export const fineRate = orNothing((value) => {
  const rarer = Math.min(value, 1 - value);
  return rate(value, rarer > 0 ? clamp(Math.ceil(-Math.log10(rarer)) - 1, 1, 8) : 1);
});
/** A prior's rate in percent: as it was typed or, for one that was fitted, rounded. */
export function priorPercent(value) {
  const exact = Number((100 * value).toPrecision(7));
  return exact === Number(exact.toPrecision(5)) ? exact : parseFloat(fineRate(value));
}
export const priorRate = orNothing((value) =>
  written(priorPercent(value) / 100, 1, { style: "percent", maximumFractionDigits: 8 }),
);
/** A relative change, such as a lift. */
export const change = orNothing((value, digits = Math.abs(value) < 10 ? 1 : 0) =>
  written(value, digits, { style: "percent", ...SIGNED }),
);
/** A difference of two rates is in percentage points, and never has a percent sign. */
export const difference = orNothing((value, digits = 1) => `${signed(100 * value, digits)} pts`);
export const chance = orNothing((value) =>
  value > 0.999 ? ">99.9%" : value < 0.001 ? "<0.1%" : rate(value),
);
export const weight = orNothing((value) =>
  value > 0 && value < 0.001 ? "<0.1%" : rate(value, value > 0 && value < 0.0995 ? 1 : 0),
);
export const word = orNothing(String);

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const rounded = (value) => Number(value.toPrecision(3));
export const sentence = (text) => text.replace(/^there /, "There ");

export const isShare = (row) => (row?.measure ?? "rate") === "rate";

/** Enough decimals, of a percentage or a mean, to give the narrowest interval two digits. */
export function decimalsFor(rows) {
  const scale = isShare(rows[0]) ? 100 : 1;
  const widths = rows.map((row) => scale * (row.high - row.low)).filter((width) => width > 0);
  const least = isShare(rows[0]) ? 1 : 2;
  return clamp(1 - Math.floor(Math.log10(Math.min(1, ...widths))), least, 8);
}

/** How to write the levels and the differences of rows that measure one thing. */
export function writersFor(rows) {
  const decimals = decimalsFor(rows);
  const [level, gap] = isShare(rows[0]) ? [rate, difference] : [number, signed];
  return { level: (value) => level(value, decimals), gap: (value) => gap(value, decimals) };
}

export const valueName = (value) => value ?? "(none)";
/** In the order of `fields`, since JavaScript puts a key such as "2024" first. */
export const valuesOf = (group, fields = Object.keys(group)) => fields.map((field) => group[field]);
export const groupName = (group) => valuesOf(group).map(valueName).join(" / ");
export const groupKey = (group) => JSON.stringify(group);
export const holds = (slice, group) =>
  Object.entries(slice).every(([field, value]) => group[field] === value);
export const listed = (names) => [names ?? []].flat();

/** A time is text, as in a report, or microseconds since 1970, as in a history. */
export const microseconds = (time) => (typeof time === "string" ? Date.parse(time) * 1000 : time);

/** In UTC, without the seconds or the time of day where they are zero. */
export const moment = orNothing((time) =>
  new Date(microseconds(time) / 1000)
    .toISOString()
    .replace(/\.\d+Z$/, "")
    .replace(/(T00:00)?:00$/, "")
    .replace("T", " "),
);

export function duration(seconds) {
  const units = { day: 86_400, hour: 3600, minute: 60, second: 1 };
  const [unit, size] = Object.entries(units).find(([, size]) => seconds >= 2 * size) ?? [
    "second",
    1,
  ];
  return counted(Math.round(seconds / size), unit);
}
