"""However a file was saved, each command gives the clean file's result, or names the way out."""

import csv
import gzip
import io
import json
import random
import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import xlsxwriter

pytestmark = pytest.mark.slow

STAMPS = ["--time", "time", "--id", "id", "--json"]
COMMANDS = {
    "rate": "--success paid --where amount>500 --by city --window 10d",
    "experiment": "--unit user --variant variant --control old --goal paid --within 2d",
    "classify": "--label label --text text --category city --number amount",
}
CONFIG = """\
# Zürich's shop
[sources.events]
url = "./events.csv"
time = "time"
id = "id"

[rates.rate]
success = "paid"
where = "amount>500"
by = ["city"]
window = "10d"

[experiments.experiment]
unit = "user"
variant = "variant"
control = "old"
goals = { paid = { when = ["paid"], within = "2d" } }

[classifiers.classify]
label = "label"
text = ["text"]
category = ["city"]
number = ["amount"]
"""


def _events():
    """Pairs of users differ only by a leading zero or past 2^53, and the last event is a repeat."""
    chance, start = random.Random(3), datetime(2025, 3, 1, 9, tzinfo=UTC)
    users = ["7", "007", 2**53, 2**53 + 1, *range(10, 26)]
    words = {"spam": ["win", "free", "café;", "now,"], "ham": ["see", '"you"', "at|", "now,"]}
    events = []
    for n in range(60):
        user, label = chance.randrange(len(users)), chance.choice(list(words))
        events.append(
            {
                "id": 2**53 + n,
                "time": start + n * timedelta(hours=13, minutes=7),
                "user": users[user],
                "variant": ["old", "révisé"][user % 2],
                "city": chance.choice(["Zürich", "São Paulo", "New York"]),
                "paid": chance.random() < 0.4,
                "amount": chance.randrange(1, 12_000) / 4,
                "text": " ".join(chance.sample(words[label], 3)),
                "label": label,
            }
        )
    return [*events, events[-1]]


EVENTS = _events()


def cells(**spellings):
    """The events, with each of these fields spelled by its function."""
    spell = {"time": lambda at: f"{at:%FT%TZ}"} | spellings
    return [{key: spell.get(key, lambda v: v)(v) for key, v in one.items()} for one in EVENTS]


def table(separator=",", end="\n", header=str, quoting=csv.QUOTE_MINIMAL, **spellings):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerow(map(header, EVENTS[0]))
    writer.writerows(row.values() for row in cells(**spellings))
    return out.getvalue()


def lines(end="\n", **spellings):
    return "".join(json.dumps(row, ensure_ascii=False) + end for row in cells(**spellings))


def sheet():
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "d/m/yy h:mm"}) as book:
        page = book.add_worksheet()
        rows = cells(time=lambda at: at.replace(tzinfo=None), id=str, user=str)
        for n, row in enumerate([["Orders"], [], EVENTS[0], *(row.values() for row in rows)]):
            page.write_row(n, 0, row)
    return out.getvalue()


def comma(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def epoch(unit):
    return lambda at: int(at.timestamp()) * unit


def padded(value):
    return f" {value} "


def sometimes(spell):
    chance = random.Random(1)
    return lambda value: spell(value) if chance.random() < 0.5 else value


def decomposed(text):
    return unicodedata.normalize("NFD", text)


HEADER, *ROWS = table().splitlines(keepends=True)
SAME = {
    "semicolons.csv": table(";"),
    "tabs.csv": table("\t"),
    "pipes.txt": table("|"),
    "decimal-commas.csv": table(";", amount=comma),
    "thousands.csv": table(amount="{:,.2f}".format),
    "all-quoted.csv": table(quoting=csv.QUOTE_ALL),
    "quoted-line-breaks.csv": table(end="\r\n", text=lambda text: text.replace(" ", "\r\n")),
    "crlf.csv": table(end="\r\n"),
    "cr.csv": table(end="\r"),
    "bom.csv": "\ufeff" + table(),
    "empty-rows.csv": "\n" + HEADER + "\n,,,,,,,,\n".join(ROWS) + "  \n\n",
    "title.csv": "Orders, March 2025\n\n" + table(),
    "padded-title.csv": "Orders;;;;;;;;\n" + table(";"),
    "header-again.csv": "".join([HEADER, *ROWS[:9], "\ufeff", HEADER, *ROWS[9:]]),
    "quoted-header-again.csv": table() + "\ufeff" + table(quoting=csv.QUOTE_ALL).partition("\n")[0],
    "spaces.csv": table(header=padded, **dict.fromkeys(EVENTS[0], sometimes(padded))),
    "header-case.csv": table(header=str.upper),
    "yes-and-no.csv": table(paid=sometimes(lambda paid: "YES" if paid else "No")),
    "accents-apart.csv": table(city=sometimes(decomposed), text=sometimes(decomposed)),
    "offset.csv": table(time=lambda at: at.astimezone(timezone(timedelta(hours=5.5))).isoformat()),
    "no-zone.csv": table(time="{:%F %T}".format),
    "seconds.csv": table(time=epoch(1)),
    "milliseconds.jsonl": lines(time=epoch(10**3)),
    "microseconds.csv": table(time=epoch(10**6)),
    "nanoseconds.jsonl": lines(time=epoch(10**9)),
    "ids-as-text-or-numbers.jsonl": lines(id=sometimes(str), user=sometimes(str)),
    "labels-with-spaces.jsonl": lines(label=sometimes(padded), variant=sometimes(padded)),
    "bom-and-crlf.jsonl": "\ufeff" + lines("\r\n\r\n"),
    "array.json": json.dumps(cells(), indent=2),
    "batch.json": json.dumps({"batch": cells(), "writeKey": "k"}),
    "packed.csv.gz": gzip.compress(table().encode()),
    "sheet.xlsx": sheet(),
}
IN_DOUBT = {
    "day-first.csv": (table(time="{:%d/%m/%Y %H:%M}".format), "--date-order", "day-first"),
    "month-first.csv": (table(time="{:%m/%d/%Y %I:%M %p}".format), "--date-order", "month-first"),
    "windows.csv": (table().encode("cp1252"), "--encoding", "cp1252"),
    "windows.jsonl": (lines().encode("cp1252"), "--encoding", "cp1252"),
    "unicode-text.txt": (table("\t").encode("utf-16"), "--encoding", "utf-16"),
}


def save(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def call(cli, command, name, *flags):
    return cli(command, name, *COMMANDS[command].split(), *STAMPS, *flags)


def results(cli, name, *flags):
    outcomes = {command: call(cli, command, name, *flags) for command in COMMANDS}
    assert [outcome.err for outcome in outcomes.values()] == [""] * len(COMMANDS)
    return {command: outcome.json["models"][command] for command, outcome in outcomes.items()}


@pytest.fixture
def clean(cli, known={}):  # noqa: B006  It is worked out once.
    known.update(known or results(cli, save("clean.csv", table())))
    return known


def test_the_clean_file_equals_a_recount(clean):
    events, start = EVENTS[:-1], datetime.fromisoformat(clean["rate"]["window"]["start"])
    recent = [one for one in events if one["amount"] > 500 and one["time"] >= start]
    assert {r["group"]["city"]: (r["successes"], r["trials"]) for r in clean["rate"]["rows"]} == {
        city: (sum(paid := [one["paid"] for one in recent if one["city"] == city]), len(paid))
        for city in {one["city"] for one in events}
    }
    exposed = {one["user"]: one["time"] for one in reversed(events)}
    assert {"7", "007", 2**53, 2**53 + 1} <= exposed.keys()
    in_time = (one for one in events if one["time"] <= exposed[one["user"]] + timedelta(days=2))
    converted = {one["user"] for one in in_time if one["paid"]}
    arms = clean["experiment"]["rows"]
    assert sum(arm["trials"] for arm in arms) == len(exposed)
    assert sum(arm["successes"] for arm in arms) == len(converted)
    labels = [one["label"] for one in events]
    learned = [row["successes"] for row in clean["classify"]["rows"]]
    assert learned == [labels.count("ham"), labels.count("spam")]


@pytest.mark.parametrize("name", SAME)
def test_it_gives_the_clean_result(cli, clean, name):
    assert results(cli, save(name, SAME[name])) == clean


@pytest.mark.parametrize("name", IN_DOUBT)
def test_a_file_in_doubt_names_the_flag_that_gives_the_clean_result(cli, clean, name):
    content, flag, value = IN_DOUBT[name]
    for command in COMMANDS:
        assert flag in call(cli, command, save(name, content)).err
    assert results(cli, name, flag, value) == clean


def test_day_numbers_in_a_sheet_stop_the_run_but_seconds_from_zero_do_not(cli):
    with xlsxwriter.Workbook("e.xlsx") as book:
        page = book.add_worksheet()
        for n, row in enumerate([["t", "paid"], [45720, 1], [45720.4166, 0]]):
            page.write_row(n, 0, row)
    flags = ["--success", "paid", "--time", "t"]
    assert "day number" in cli("rate", "e.xlsx", *flags).err
    save("e.csv", "t,paid\n" + "".join(f"{second},1\n" for second in range(0, 86_400, 600)))
    assert cli("rate", "e.csv", *flags).code == 0


def test_local_times_take_the_named_zone(cli, clean):
    local = table(time=lambda at: f"{at.astimezone(ZoneInfo('Europe/Paris')):%F %T}")
    assert results(cli, save("e.csv", local), "--timezone", "Europe/Paris") == clean


@pytest.mark.parametrize(
    ("text", "mark"), [("n;k\n12.000;1.000\n", ","), ('n,k\n"12,000","1,000"\n', ".")]
)
def test_thousands_are_not_taken_for_decimals(cli, text, mark):
    counts = ["rate", save("e.csv", text), "--trials", "n", "--successes", "k", "--json"]
    assert "--decimal" in cli(*counts).err
    [row] = cli(*counts, "--decimal", mark).json["models"]["rate"]["rows"]
    assert (row["successes"], row["trials"]) == (1_000, 12_000)


@pytest.mark.parametrize(
    ("command", "field"), [("rate", "city"), ("experiment", "variant"), ("classify", "label")]
)
def test_names_in_another_case_stay_apart_with_a_warning(cli, clean, command, field):
    outcome = call(cli, command, save("e.csv", table(**{field: sometimes(str.upper)})))
    assert len(outcome.json["models"][command]["rows"]) == 2 * len(clean[command]["rows"])
    assert "differ only by case" in outcome.err


@pytest.mark.parametrize(
    "command",
    [
        "rate --success paid --where ms>5 --where kind=a",
        "experiment --unit id --variant kind --control a --goal paid "
        "--exposure ms>5 --exposure kind=a",
        "classify --label paid --category kind --where ms>5 --where kind=a",
    ],
)
def test_a_value_that_a_filter_cannot_read_is_rejected_and_not_skipped(cli, command):
    save("e.csv", "id,kind,ms,paid\n1,a,9,no\n2,a,9 ms,no\n3,b,9 ms,no\n4,a,,no\n")
    name, *flags = command.split()
    found = cli(name, "e.csv", *flags, "--json").json["models"][name]
    assert (found["events"], found["skipped"]) == (1, 2)
    assert found["rejects"] == {"ms is not a number": 1}


@pytest.mark.parametrize(
    ("rows", "code", "said"),
    [
        ("", 0, "e.csv holds no events"),
        ("a,45688.6,ok\nb,45690,ok\n", 1, '"45688.6" looks like a spreadsheet\'s day number'),
        ("a,2025-03-03,ok\n" * 20 + "b,0,ok\nb,45720,ok\n", 1, "day number"),
        ("a,1,ok\ns,t,g\nok,2,b\n", 1, "e.csv: its header comes again"),
    ],
)
def test_what_only_looks_like_events_is_pointed_out(cli, rows, code, said):
    outcome = cli("rate", save("e.csv", "g,t,s\n" + rows), "--success", "s=ok", "--time", "t")
    assert outcome.code == code
    assert said in outcome.err


@pytest.mark.parametrize(
    "text",
    [
        CONFIG,
        "\ufeff" + CONFIG.replace("\n", "  \r\n"),
        CONFIG.replace('= "time"', '= " Time"').replace("amount>500", " amount > 500 "),
    ],
    ids=["clean", "bom and crlf", "spaces and case"],
)
def test_a_config_gives_what_the_commands_give(cli, clean, text):
    save("events.csv", table())
    assert cli("run", save("c.toml", text), "--until-end", "--json").json["models"] == clean


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CONFIG.encode("cp1252"), "c.toml: not TOML in UTF-8"),
        (CONFIG.encode("utf-16"), "c.toml: not TOML in UTF-8"),
        (CONFIG.replace('"old"', "“old”"), "line 16"),
        (CONFIG.replace('= "time"', '= "tme"'), "c.toml: sources.events.time: no event has"),
    ],
    ids=["cp1252", "utf-16", "curly quotes", "mistyped time"],
)
def test_a_config_that_cannot_be_read_says_where(cli, content, said):
    save("events.csv", table())
    outcome = cli("run", save("c.toml", content), "--until-end")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert said in outcome.err


def test_the_machines_zone_and_locale_change_nothing(clean, product, tmp_path):
    save("events.csv", table(time="{:%d %b %Y %T}".format))
    foreign = {"TZ": "America/New_York", "LC_ALL": "C", "PYTHONUTF8": "0"}
    process = product(
        "run", save("c.toml", CONFIG), "--until-end", "--json", cwd=tmp_path, env=foreign
    )
    assert process.wait() == 0, process.err
    assert process.json["models"] == clean
