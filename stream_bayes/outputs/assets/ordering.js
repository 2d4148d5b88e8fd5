// Searching and sorting rows that the page holds, as the server does those that it holds.

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** The rows whose names hold every word, in their order, but first those with that very name. */
export function found(rows, namesOf, search) {
  const words = search.toLowerCase().match(/\S+/g) ?? [];
  const lower = (row) => namesOf(row).map((name) => String(name).toLowerCase());
  const matches = rows.filter((row) => words.every((word) => lower(row).join("/").includes(word)));
  return sortedBy(matches, (row) => !lower(row).includes(words.join(" ")));
}

/** Rising, or with a `sign` of -1 falling. Nulls come last, and equals keep their order. */
export const sortedBy = (rows, value, sign = 1) =>
  rows.toSorted((first, second) => {
    const [one, other] = [value(first) ?? null, value(second) ?? null];
    if (one === null || other === null) return (one === null) - (other === null);
    return sign * (typeof one === "string" ? byName(one, other) : one - other);
  });
