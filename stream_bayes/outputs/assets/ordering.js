// Searching and sorting rows that the page holds, as the server does those that it holds.

const byName = new Intl.Collator("en", { numeric: true }).compare;

export function hasWords(text, search) {
  const words = search.toLowerCase().match(/\S+/g) ?? [];
  return words.every((word) => text.toLowerCase().includes(word));
}

/** Rising, or with a `sign` of -1 falling. Nulls come last, and equals keep their order. */
export const sortedBy = (rows, value, sign = 1) =>
  rows.toSorted((first, second) => {
    const [one, other] = [value(first) ?? null, value(second) ?? null];
    if (one === null || other === null) return (one === null) - (other === null);
    return sign * (typeof one === "string" ? byName(one, other) : one - other);
  });
