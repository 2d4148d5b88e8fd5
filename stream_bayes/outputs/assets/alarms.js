// A rate against its own past: each window within its usual band, and the alarms.

import { change, wordOf } from "./address.js";
import { band, chart, dots, line, stretch } from "./chart.js";
import { h } from "./dom.js";
import { reveal } from "./drawing.js";
import {
  count,
  counted,
  duration,
  groupKey,
  groupName,
  microseconds,
  moment,
  rate,
} from "./format.js";
import { noHistory } from "./progress.js";
import { rangeOf, timeAxis } from "./scales.js";
import { column, inMemory, table, textColumn } from "./table.js";
import { badge, banner, card } from "./widgets.js";

const WORDS = { low: "Too low", high: "Too high", silent: "Silent" };

export const alarmBadge = (alarm) => alarm && badge("bad", WORDS[alarm]);

export function alarmBanner({ alarm, alarm_since: since, mle, usual, trials }, name) {
  if (!alarm) return null;
  const what =
    alarm === "silent"
      ? "Its window is empty, though the earlier ones all had trials."
      : `It is at ${rate(mle)} of ${counted(trials, "trial")}, and is usually at ${rate(usual)}.`;
  return banner(
    { tone: "bad", sign: "!" },
    `${name} is ${WORDS[alarm].toLowerCase()}`,
    h("p", null, `${what} The alarm has been on since ${moment(since)} UTC.`),
  );
}

export function windowsCard(row, history, alarms, window) {
  const head = {
    title: "Each window against its usual band",
    note: `The group's own past is its prior. A window of ${window} outside the band raises an alarm.`,
  };
  const columns = history.value?.[0].columns;
  if (!columns?.usual?.length)
    return card(head, noHistory(history, "The line starts when the first window ends."));
  // A window's time is its last microsecond. The present one, which slides, is not among them.
  const x = columns.time.map((time) => time + 1);
  const { mle, usual, usual_low: low, usual_high: high, alarm, trials, successes } = columns;
  const describe = (at) => [
    `Until ${moment(x[at])} UTC`,
    `${count(successes[at])} of ${counted(trials[at], "trial")}: ${rate(mle[at])}`,
    usual[at] !== null && `Usually ${rate(usual[at])} (${rate(low[at])} – ${rate(high[at])})`,
    alarm[at] && `Alarm: ${WORDS[alarm[at]].toLowerCase()}`,
  ];
  const own = alarms.filter((one) => groupKey(one.group) === groupKey(row.group));
  return card(
    head,
    chart("The rate per window, its usual band and its alarms", 320, {
      x: timeAxis(x),
      y: { kind: "percent", range: rangeOf([...mle, low.at(-1), high.at(-1)], [0, 1]) },
      marks: [
        band(x, low, high, "prior"),
        ...own.map(({ start, end }) =>
          stretch(microseconds(start), end ? microseconds(end) : Infinity, "bad"),
        ),
        line(x, usual, "prior", { name: "usual", isDashed: true }),
        line(x, mle, "mle", { name: "MLE", width: 1.75 }),
        dots(
          x,
          mle.map((one, at) => (alarm[at] ? one : null)),
          "bad",
          { name: "alarms" },
        ),
      ],
      ends: [
        { text: `MLE ${rate(mle.at(-1))}`, tone: "mle", y: mle.at(-1) },
        { text: `Usual ${rate(usual.at(-1))}`, tone: "prior", y: usual.at(-1) },
      ],
      hover: { x, describe },
    }),
  );
}

export function alarmsCard({ alarms }, hasGroups) {
  const seconds = ({ start, end }) => end && (Date.parse(end) - Date.parse(start)) / 1000;
  const columns = [
    hasGroups && textColumn("group", (one) => groupName(one.group)),
    textColumn(
      "alarm",
      (one) => one.alarm,
      (one) => badge(one.end ? "idle" : "bad", WORDS[one.alarm]),
    ),
    textColumn(
      "start, UTC",
      (one) => one.start,
      (one) => moment(one.start),
    ),
    column("lasted", seconds, (one) => (one.end ? duration(seconds(one)) : "still on")),
  ];
  const pick = ({ group }) => {
    change({ group: wordOf(Object.values(group)) });
    reveal("title");
  };
  const newest = alarms.toReversed();
  const rows = [...newest.filter((one) => !one.end), ...newest.filter((one) => one.end)];
  return card(
    {
      title: "Alarms",
      note: rows.length ? "Those that are on come first, then the newest." : "There has been none.",
    },
    rows.length > 0 &&
      table(inMemory("alarms"), columns.filter(Boolean), rows, {
        keyOf: (one) => groupKey(one.group) + one.start,
        pick: hasGroups && pick,
        isShort: true,
      }),
  );
}
