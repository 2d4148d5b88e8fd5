// A rate against its own past: each window within its usual band, and the incidents.

import { address, change, link } from "./address.js";
import { band, chart, dots, line, stretch } from "./chart.js";
import { h } from "./dom.js";
import { reveal } from "./drawing.js";
import * as format from "./format.js";
import { count, counted, fineRate as rate, groupKey, groupName, holds } from "./format.js";
import { microseconds, moment } from "./format.js";
import { noHistory } from "./progress.js";
import { rangeOf, timeAxis } from "./scales.js";
import { column, figureColumn, inMemory, table, textColumn } from "./table.js";
import { badge, banner, card } from "./widgets.js";

const WORDS = { low: "Too low", high: "Too high", volume: "Short of trials", silent: "Silent" };
const MOST_BANNERS = 3;
// Two days of five minutes, so that one can see the band rise and fall.
const WINDOWS_DRAWN = 576;

const sliceName = ({ group }) => groupName(group) || "all";
const isDrop = (alarm) => alarm === "volume" || alarm === "silent";

export function alarmBadge({ alarm, recovering, end, pages }) {
  if (!alarm) return null;
  if (recovering) return badge("idle", "Back to normal");
  return badge(end || pages === false ? "idle" : "bad", WORDS[alarm]);
}

/** The slice that the address confines the groups to, if it is one of these fields. */
export function chosenSlice(fields) {
  try {
    const entries = Object.entries(JSON.parse(address().slice));
    const fits = ([field, value]) => fields.includes(field) && typeof (value ?? "") === "string";
    return entries.length && entries.every(fits) ? Object.fromEntries(entries) : undefined;
  } catch {
    return undefined;
  }
}

const viewOf = ({ group }) => ({ group: null, search: null, slice: groupKey(group) });

/** The incidents that are on: the chosen group's, or all until one is chosen. */
export function alarmBanners({ incidents }, row, name) {
  const isChosen = address().group !== undefined || address().slice !== undefined;
  const on = incidents.filter((one) => !one.end && (!isChosen || holds(one.group, row.group)));
  const isExplained = on.some((one) => holds(one.group, row.group));
  const own = row.alarm && !isExplained ? [{ ...row, start: row.alarm_since }] : [];
  return [...on.toReversed(), ...own].slice(0, MOST_BANNERS).map((one) => alarmBanner(one, name));
}

function alarmBanner(incident, model) {
  const { alarm, start, mle, usual, trials, groups, lost, recovering, pages } = incident;
  const name = groupName(incident.group) || model;
  // The tiles below are of one group.
  const subject = groups > 1 ? `Over its ${counted(groups, "group")}, it` : "It";
  const now = isDrop(alarm)
    ? `${subject} has ${counted(trials, "trial")}, and usually ${count(incident.usual_trials)}.`
    : `${subject} is at ${rate(mle)} of ${counted(trials, "trial")}, and is usually at ${rate(usual)}.`;
  const since = recovering
    ? `The alarm of ${moment(start)} UTC ends once whole windows bear that out.`
    : `The alarm has been on since ${moment(start)} UTC.`;
  const isCalm = recovering || pages === false;
  return banner(
    isCalm ? { tone: "idle", sign: "i" } : { tone: "bad", sign: "!" },
    `${name} is ${recovering ? "back to normal" : WORDS[alarm].toLowerCase()}`,
    h(
      "p",
      null,
      `${now} ${since} `,
      lost > 0 && `About ${count(lost)} successes were lost. `,
      pages === false && "That is good news, so it pages nobody. ",
      groups > 1 &&
        link({ ...address(), ...viewOf(incident) }, null, `Show its ${counted(groups, "group")}`),
    ),
  );
}

/** Each whole window's figures and, unless it is of a past period, the sliding one's. */
function pointsOf(columns, row, { window }) {
  // A window's time is its last microsecond.
  const whole = columns.time.map((time, at) => ({
    ...Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[at]])),
    time: time + 1,
  }));
  if (row.alarm === undefined) return whole;
  const now = { ...row, time: microseconds(window.end), alarm: row.recovering ? null : row.alarm };
  return [...whole.filter((one) => one.time < now.time).slice(-WINDOWS_DRAWN), now];
}

export function windowsCard(row, history, figures, window) {
  const head = {
    title: "Each window against its usual band",
    note:
      `The band is what the group's own past allows for a window of ${window}, at that time of ` +
      "day and of week. Several windows that lean one way raise an alarm too.",
  };
  const columns = history.value?.[0].columns;
  if (!columns?.usual?.length)
    return card(head, noHistory(history, "The line starts when the first window ends."));
  const points = pointsOf(columns, row, figures);
  const of = (name) => points.map((one) => one[name]);
  const [x, last] = [of("time"), points.at(-1)];
  const banded = points.findLast((one) => one.usual_low !== null);
  const describe = (at) => {
    const { successes, trials, mle, usual, usual_low, usual_high, alarm } = points[at];
    return [
      `Until ${moment(x[at])} UTC`,
      `${count(successes)} of ${counted(trials, "trial")}: ${rate(mle)}`,
      usual !== null && `Usually ${rate(usual)} (${rate(usual_low)} – ${rate(usual_high)})`,
      usual !== null && `Usually ${counted(points[at].usual_trials, "trial")}`,
      alarm && `Alarm: ${WORDS[alarm].toLowerCase()}`,
    ];
  };
  const stretches = figures.alarms
    .filter((one) => groupKey(one.group) === groupKey(row.group))
    .map(({ start, end }) =>
      stretch(microseconds(start), end ? microseconds(end) : Infinity, "bad"),
    );
  const marked = (name, applies) =>
    points.map((one) => (one.alarm && applies(one.alarm) ? one[name] : null));
  const rates = marked("mle", (alarm) => !isDrop(alarm));
  const shared = { x: timeAxis(x), hover: { x, describe }, right: 96 };
  return card(
    head,
    chart("The rate per window, its usual band and its alarms", 300, {
      ...shared,
      y: { kind: "percent", range: rangeOf([...of("mle"), banded?.usual_low, banded?.usual_high], [0, 1]) },
      marks: [
        band(x, of("usual_low"), of("usual_high"), "prior"),
        ...stretches,
        line(x, of("usual"), "prior", { name: "usual", isDashed: true }),
        line(x, of("mle"), "mle", { name: "MLE", width: 1.75 }),
        dots(x, rates, "bad", { name: "alarms" }),
      ],
      ends: [
        { text: `MLE ${rate(last.mle)}`, tone: "mle", y: last.mle },
        { text: `Usual ${rate(last.usual)}`, tone: "prior", y: last.usual },
      ],
    }),
    chart("The trials per window, and those that are usual", 130, {
      ...shared,
      y: { kind: "number", range: rangeOf([0, ...of("trials"), ...of("usual_trials")], [0, Infinity]) },
      marks: [
        ...stretches,
        line(x, of("usual_trials"), "prior", { name: "usual", isDashed: true }),
        line(x, of("trials"), "map", { name: "trials", width: 1.25 }),
        dots(x, marked("trials", isDrop), "bad", { name: "alarms" }),
      ],
      ends: [
        { text: `Trials ${format.compact(last.trials)}`, tone: "map", y: last.trials },
        { text: "Usual", tone: "prior", y: last.usual_trials },
      ],
    }),
  );
}

export function incidentsCard({ incidents }, hasGroups) {
  const ending = ({ end, ended_as: how, recovering }) => {
    if (!end) return recovering ? "not yet certain" : "still on";
    const words = { new_normal: ", as the new normal", superseded: ", as its trials dropped" };
    return `${moment(end)}${words[how] ?? ""}`;
  };
  const seconds = ({ start, end }) => end && (Date.parse(end) - Date.parse(start)) / 1000;
  const lasted = (one) => (one.end ? format.duration(seconds(one)) : format.NOTHING);
  const columns = [
    hasGroups && textColumn("slice", sliceName),
    textColumn("alarm", (one) => one.alarm, alarmBadge),
    textColumn(
      "start, UTC",
      (one) => one.start,
      (one) => moment(one.start),
    ),
    textColumn("end, UTC", (one) => one.end, ending, { minor: true }),
    column("lasted", seconds, lasted, { minor: true }),
    hasGroups && figureColumn("Incident", "groups", { minor: true }),
    figureColumn("Incident", "lost", { heading: "successes lost" }),
  ];
  const pick = (incident) => {
    change(viewOf(incident));
    reveal("title");
  };
  const newest = incidents.toReversed();
  const rows = [...newest.filter((one) => !one.end), ...newest.filter((one) => one.end)];
  const note = `Those that are on come first.${hasGroups ? " Choose one to see its groups." : ""}`;
  return card(
    { title: "Incidents", note: rows.length ? note : "There has been none." },
    rows.length > 0 &&
      table(inMemory("incidents"), columns.filter(Boolean), rows, {
        keyOf: (one) => groupKey(one.group) + one.start + one.alarm,
        pick: hasGroups && pick,
        isShort: true,
      }),
  );
}
