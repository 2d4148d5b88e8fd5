// How far an experiment has come, and whether its users are split as planned.

import { h } from "./dom.js";
import { count, counted, duration, groupName, moment, rate } from "./format.js";
import { badge, bar, card, facts } from "./widgets.js";

export function progressCard(status, wholes) {
  const { planned_users: planned, users_to_go: toGo, ends_at: endsAt, ended } = status;
  const arms = wholes.filter((row) => row.group.goal === status.primary && !row.stray);
  const sum = (field) => arms.reduce((total, arm) => total + arm[field], 0);
  const [mature, waiting] = [sum("mature_trials"), sum("waiting")];
  const note = planned
    ? `${count(mature)} of the ${counted(planned, "user")} planned.`
    : "No size is planned. With planned_users, it decides sooner and shows when.";
  return card(
    { title: "Progress", note, tools: badge("idle", ended ? "Ended" : "Running") },
    planned && h("div.whole", null, bar(Math.min(mature / planned, 1), "map")),
    facts([
      ["Compared", `${counted(mature, "user")}, on ${status.primary}`],
      waiting > 0 && [
        "Waiting",
        `${counted(waiting, "user")}, until ${duration(arms[0].wait)} after exposure`,
      ],
      toGo > 0 && ["To go", counted(toGo, "user")],
      endsAt && toGo !== 0 && ["Result", `${moment(endsAt).slice(0, 16)} UTC`],
      status.excluded > 0 && ["In two variants", `${counted(status.excluded, "user")}, left out`],
      status.left_out > 0 && [
        "Excluded",
        `${counted(status.left_out, "user")}, by the setting exclude`,
      ],
    ]),
  );
}

export function splitCard(status) {
  const { split_mismatch: isUneven, ramp_day: rampDay, broken_segments: segments, phases } = status;
  const isBroken = isUneven || segments.length > 0;
  const [, note] = [
    [rampDay, `It changed on ${rampDay} (UTC).`],
    [isUneven, "Too far from the plan to be chance: a sample ratio mismatch."],
    [isBroken, `Too far from the plan for ${segments.map(groupName).join(", ")}.`],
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
      note,
      tools: isBroken ? badge("bad", "Broken") : badge("good", "As planned"),
    },
    phases.length ? phases.map(phase) : shares(status),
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
