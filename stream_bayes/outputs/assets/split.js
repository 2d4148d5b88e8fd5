// How far an experiment has come, and whether its log and its split can be trusted.

import { failedChecks } from "./decisions.js";
import { h } from "./dom.js";
import { count, counted, duration, groupName, microseconds, moment, number, rate } from "./format.js";
import { saved } from "./given.js";
import { badge, bar, card, facts, withCode } from "./widgets.js";

const STALE_SECONDS = 86_400;
const FURTHEST = 3650 * 86_400e6;

/** A check that failed, or is in doubt, says what to mend. Those that passed share a line. */
export function checksCard(status) {
  if (!status.checks.length) return null;
  const failed = [...failedChecks(status), ...status.checks.filter((check) => check.in_doubt)];
  const passed = Map.groupBy(
    status.checks.filter((check) => check.state === "ok" && !check.in_doubt),
    (check) => check.name,
  );
  const mend = ({ name, goal, summary, in_doubt: inDoubt }) => [
    badge(inDoubt ? "warn" : "bad", `${inDoubt ? "?" : "✕"} ${name}${goal ? ` · ${goal}` : ""}`),
    withCode(summary),
  ];
  const pass = ([name, checks]) => {
    const goals = checks.map((check) => check.goal).join(", ");
    const isPartial = failed.some((check) => check.name === name);
    const title = checks.map((check) => check.summary).join(" ");
    return h("span", { title }, badge("good", isPartial ? `✓ ${name} · ${goals}` : `✓ ${name}`));
  };
  return card(
    {
      title: "Checks",
      note: failedChecks(status).length
        ? "Mend what failed, and the verdicts come back."
        : `The log passes all${failed.length ? ", but the decision waits while one is in doubt" : ""}.`,
      tools: h("div.passed", null, [...passed].map(pass)),
    },
    failed.length > 0 && h("div.checks", null, facts(failed.map(mend))),
  );
}

/** Seconds since the events were last complete, if that is so long that they seem to have stopped. */
export function staleFor(asOf) {
  const now = saved ? microseconds(saved.at) : 1000 * Date.now();
  const age = asOf ? (now - microseconds(asOf)) / 1e6 : 0;
  return age > STALE_SECONDS ? age : null;
}

export function progressCard(status, wholes, asOf, started) {
  const { planned_users: planned, users_to_go: toGo, ends_at: endsAt, ended } = status;
  const arms = wholes.filter((row) => row.group.goal === status.primary && !row.stray);
  const sum = (field) => arms.reduce((total, arm) => total + arm[field], 0);
  const [mature, waiting] = [sum("mature_trials"), sum("waiting")];
  const stale = !ended && staleFor(asOf);
  const note = planned
    ? `${count(mature)} of the ${counted(planned, "user")} planned.`
    : status.decision === "wait" &&
      !ended &&
      "No size is planned. With planned_users, it decides sooner and shows when.";
  const look = stale ? ["warn", "No new events"] : ["idle", ended ? "Ended" : "Running"];
  return card(
    { title: "Progress", note, tools: badge(...look) },
    planned && h("div.whole", null, bar(Math.min(mature / planned, 1), "map")),
    facts([
      ["Compared", `${counted(mature, "user")}, on ${status.primary}`],
      waiting > 0 && ["Waiting", `${counted(waiting, "user")}, until ${waitsFor(arms[0])}`],
      ...together(otherWaits(status, wholes, asOf, !stale && started)),
      toGo > 0 && ["To go", counted(toGo, "user")],
      stale && ["Events", `None since ${minute(asOf)}. Users mature only as newer ones come`],
      !stale && endsAt && toGo !== 0 && ["Result", minute(endsAt)],
      status.clusters > 0 && ["Dealt out as", counted(status.clusters, "cluster")],
      status.excluded > 0 && ["In two variants", `${counted(status.excluded, "user")}, left out`],
      status.left_out > 0 && [
        "Excluded",
        `${counted(status.left_out, "user")}, by the setting exclude`,
      ],
    ]),
  );
}

/** Goals that wait for the same thing share a line. */
const together = (waits) =>
  [...Map.groupBy(waits.filter(Boolean), ([, words]) => words)].map(([words, same]) => [
    same.map(([goal]) => goal).join(", "),
    words,
  ]);

const day = (time) => moment(time).slice(0, 10);
const minute = (time) => `${moment(time).slice(0, 16)} UTC`;

const waitsFor = ({ wait }) =>
  wait === null ? "conversions stop arriving" : `${duration(wait)} after exposure`;

/** The goals that hold a decision back by having no mature user, or a margin that is still open. */
function otherWaits(status, wholes, asOf, started) {
  if (status.decision !== "wait") return [];
  const now = microseconds(asOf);
  return [...Map.groupBy(wholes, (row) => row.group.goal)].map(([goal, arms]) => {
    const { wait } = arms[0];
    if (arms.some((arm) => !arm.stray && arm.waiting && !arm.mature_trials)) {
      if (wait === null || !now) return [goal, `No user is mature until ${waitsFor(arms[0])}`];
      const first = minute(now + 1e6 * wait);
      return [goal, `The users so far mature when the events reach ${first}`];
    }
    const needs = arms.map(usersForMargin).filter(Boolean);
    if (goal === status.primary || !needs.length) return null;
    const times = Math.min(...needs);
    if (times === Infinity) return [goal, "Its harm so far is past the margin"];
    const ahead = started && (times - 1) * (now - 1e6 * wait - started);
    const until = ahead > 0 && ahead < FURTHEST ? `: until about ${day(now + ahead)}` : "";
    return [goal, `If its lift stays, its margin takes ${number(times, times < 10 ? 1 : 0)} times the users${until}`];
  });
}

/** How many times today's users would rule out the margin, if the lift stayed. Infinity if none. */
function usersForMargin({ margin, better, lift, relative_low: low, relative_high: high }) {
  if (!margin || low === null || lift === null) return null;
  const [harm, most] = better === "lower" ? [lift, high] : [-lift, -low];
  if (most < margin) return null;
  return harm < margin ? ((most - harm) / (margin - harm)) ** 2 : Infinity;
}

export function splitCard(status) {
  const { split_mismatch: isUneven, ramp_day: rampDay, broken_segments: segments, phases } = status;
  const isBroken = isUneven || rampDay !== null || segments.length > 0;
  const isInDoubt = status.checks.some((one) => one.in_doubt && ["split", "ramp"].includes(one.name));
  const calm = isInDoubt ? badge("warn", "In doubt") : badge("good", "As planned");
  const segment = (group, at) => [
    h("p.note", null, `${groupName(group)} `, badge("bad", "Broken")),
    shares({ shares: status.segment_shares[at], split_mismatch: true }),
  ];
  const [, note] = [
    [rampDay, `It changed on ${rampDay} (UTC).`],
    [isUneven, "Too far from the plan to be chance: a sample ratio mismatch."],
    [isBroken, `Too far from the plan for ${segments.map(groupName).join(", ")}.`],
    [isInDoubt, "It may not be as planned. More users will tell."],
    [true, "No sign of a fault in assignment."],
  ].find(([holds]) => holds);
  const phase = (one, at) => [
    h(
      "p.note",
      null,
      `Phase ${at + 1}${one.start ? `, from ${moment(one.start)}` : ""}: ${counted(one.users, "user")} `,
      one.split_mismatch && badge("bad", "Broken"),
    ),
    shares(one),
  ];
  return card(
    {
      title: "Split check",
      note: status.clusters ? `${note} The shares are of clusters.` : note,
      tools: isBroken ? badge("bad", "Broken") : calm,
    },
    phases.length ? phases.map(phase) : shares(status),
    !isUneven && segments.map(segment),
  );
}

function shares({ shares: byVariant, split_mismatch: isBroken }) {
  return h(
    "div.meters",
    null,
    Object.entries(byVariant).map(([variant, [planned, actual]]) => [
      h("span", null, variant),
      bar(actual ?? 0, isBroken ? "bad" : "prior"),
      h(
        "span.reading",
        null,
        rate(actual),
        h("span.note", null, planned === null ? " unplanned" : ` plan ${rate(planned)}`),
      ),
    ]),
  );
}
