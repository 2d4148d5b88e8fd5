// Figures and names as text.

export const NOTHING = "–";

const written = (value, digits, options) =>
  value
    .toLocaleString("en-US", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
      ...options,
    })
    .replace("-", "−");

const orNothing =
  (write) =>
  (value, ...rest) =>
    value === null || value === undefined ? NOTHING : write(value, ...rest);

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const count = orNothing((value) => written(value, 0));
export const number = orNothing((value, digits = 3) => written(value, digits));
export const rate = orNothing((value, digits = 1) => written(value, digits, { style: "percent" }));
export const difference = orNothing((value, digits = 1) =>
  written(value, digits, { style: "percent", signDisplay: "exceptZero" }),
);
/** A difference of two rates, in percentage points. An early interval may pass ±100. */
export const points = orNothing((value, digits) =>
  difference(clamp(value, -1, 1), digits).replace("%", ""),
);
export const chance = orNothing((value) =>
  value > 0.999 ? ">99.9%" : value < 0.001 ? "<0.1%" : rate(value),
);
export const weight = orNothing((value) =>
  value > 0 && value < 0.001 ? "<0.1%" : rate(value, value > 0 && value < 0.0995 ? 1 : 0),
);
export const word = orNothing(String);

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const rounded = (value) => Number(value.toPrecision(3));

/** Enough decimals of a percentage to give the narrowest interval two digits. */
export function decimalsFor(rows) {
  const widths = rows.map((row) => 100 * (row.high - row.low)).filter((width) => width > 0);
  return clamp(1 - Math.floor(Math.log10(Math.min(1, ...widths))), 1, 8);
}

export const valueName = (value) => value ?? "(none)";
export const groupName = (group) => Object.values(group).map(valueName).join(" / ");
export const groupKey = (group) => JSON.stringify(group);

/** Microseconds since 1970, in UTC. */
export const moment = (time) => new Date(time / 1000).toISOString().replace("T", " ").slice(0, -5);
