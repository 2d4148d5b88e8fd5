// How a decision, a check and a verdict look, and which come first.

const EARLY_WARNING = { rank: 3, tone: "warn", sign: "!", words: "Early warning" };
const DECISIONS = {
  roll_back: { rank: 0, tone: "bad", sign: "✕", words: "Roll back" },
  blocked: { rank: 2, tone: "warn", sign: "!", words: "Blocked" },
  ship: { rank: 4, tone: "good", sign: "✓", words: "Ship" },
  keep_control: { rank: 5, tone: "map", sign: "=", words: "Keep the control" },
  wait: { rank: 6, tone: "idle", sign: "…", words: "Wait" },
};
const VERDICTS = {
  worse: { rank: 1, tone: "bad", words: "Worse" },
  blocked: { rank: 9, tone: "warn", words: "Not to be trusted" },
  better: { rank: 9, tone: "good", words: "Better" },
  undecided: { rank: 9, tone: "idle", words: "Undecided" },
};

export function decisionLook({ decision, winner }) {
  const look = DECISIONS[decision];
  return winner === null ? look : { ...look, words: `${look.words} ${winner}` };
}

/** What a decision alone would hide: that some variant does harm, or may. */
export function cautionOf(status) {
  if (["roll_back", "blocked"].includes(status.decision)) return null;
  if (status.harmful.length) return { rank: 1, tone: "bad", sign: "✕", words: "Stop a variant" };
  if (status.early_warning) return EARLY_WARNING;
  if (status.harmful_segments.length) return { ...EARLY_WARNING, words: "Harm in a segment" };
  return status.broken_segments.length ? { ...EARLY_WARNING, words: "A segment is blocked" } : null;
}

export const failedChecks = (status) => status.checks.filter((check) => check.state === "failed");

/** The lower, the sooner it needs a look. One that has ended can do no more harm. */
export const urgencyOf = (status) =>
  (cautionOf(status) ?? decisionLook(status)).rank + 10 * status.ended;
export const needsAttention = (status) => urgencyOf(status) <= EARLY_WARNING.rank;

export const isControl = (row) => row.verdict === null && !row.stray;
export const isJudged = (row) => row.verdict !== null;

export function verdictLook({ verdict, harmful, early_warning: isWarned }, isBlocked) {
  if (isBlocked || verdict === "blocked") return VERDICTS.blocked;
  if (harmful) return { rank: 0, tone: "bad", words: "Harmful" };
  return isWarned && verdict !== "worse" ? EARLY_WARNING : VERDICTS[verdict ?? "undecided"];
}

/** The decision's sentences, with any harm first, and without the words that its heading has. */
export function reasonOf({ summary, decision, winner, harmful }) {
  const opening = `${DECISIONS[decision].words}${winner === null ? "" : ` ${winner}`}: `;
  const stop = harmful.length ? summary.lastIndexOf(` Stop ${harmful[0]}`) : -1;
  if (stop >= 0) return `${summary.slice(stop + 1)} ${summary.slice(0, stop)}`;
  if (!summary.startsWith(opening)) return summary;
  // A name keeps its own letter case.
  return summary
    .slice(opening.length)
    .replace(/^(it|no|nothing|the) /, (word) => word[0].toUpperCase() + word.slice(1));
}
