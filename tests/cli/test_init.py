import csv
import json
import random
import tomllib
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_bayes.cli.init.sample import Section, Setting, condition, document
from stream_bayes.events.conditions import parse_condition

pytestmark = pytest.mark.slow

START = datetime(2025, 3, 3, tzinfo=UTC)


def history(variants, users=300):
    """Shuffled (user, time, experiment, variant); a purchase has no experiment."""
    rng, rows = random.Random(1), []
    for user in range(users):
        for experiment, choices in variants.items():
            for variant in rng.choices(choices, k=rng.choice([0, 1, 1, 1, 2])):
                rows.append((user, rng.randrange(10_000), experiment, variant))
        rows += [(user, rng.randrange(10_000), None, None) for _ in range(rng.randrange(3))]
    rng.shuffle(rows)
    return [(user, START + timedelta(seconds=at), *rest) for user, at, *rest in rows]


def recount(rows):
    exposures, purchases = defaultdict(list), defaultdict(list)
    for user, at, experiment, variant in rows:
        if experiment is None:
            purchases[user].append(at)
        elif isinstance(variant, str):
            exposures[experiment, user].append((at, variant))
    counts = defaultdict(lambda: [0, 0])
    for (experiment, user), seen in exposures.items():
        first, variant = min(seen)
        if {other for at, other in seen if at == first} == {variant}:
            counts[experiment, variant][0] += any(at >= first for at in purchases[user])
            counts[experiment, variant][1] += 1
    return counts


def arms(report):
    return {
        (row["group"]["experiment"], row["group"]["variant"]): [row["successes"], row["trials"]]
        for model in report["models"].values()
        for row in model["rows"]
    }


def segment_events(rows, unit="userId"):
    for number, (user, at, experiment, variant) in enumerate(rows):
        called = "Original" if variant in ("control", "902") else "New"
        seen = {"experiment_id": experiment, "variation_id": variant, "variation_name": called}
        common = {
            "messageId": f"m{number}",
            "userId": None,
            unit: user,
            "timestamp": f"{at:%FT%TZ}",
        }
        yield {
            "type": "track",
            "event": "Experiment Viewed" if experiment else "Order Completed",
            "properties": seen if experiment else {"total": 20},
            **common,
        }
        yield {**common, "type": "track", "event": "Page Scrolled", "messageId": f"s{number}"}
        yield {**common, "type": "identify", "messageId": f"i{number}"}


def write_lines(name, events):
    Path(name).write_text("".join(json.dumps(event) + "\n" for event in events))


def drafted_report(cli, source, *flags):
    drafted = cli("init", source, "--output", "new.toml", *flags)
    assert drafted.code == 0, drafted.err
    assert cli("check", "new.toml").code == 0
    return cli("run", "new.toml", "--until-end", "--json").json


def drafted_config(cli, text, *flags):
    Path("rows.csv").write_text(text)
    report = drafted_report(cli, "rows.csv", *flags)
    assert [model["rejected"] for model in report["models"].values()] == [0]
    return tomllib.loads(Path("new.toml").read_text())


def test_a_segment_topic_gets_a_config_whose_counts_equal_a_recount(cli, broker):
    rows = history({"checkout": ["control", "one-page"], "search": ["901", "902"]})
    events, topic = list(segment_events(rows)), broker.topic(partitions=3)
    topic.send([*events[:1000], {"batch": events[900:], "writeKey": "k"}])
    report = drafted_report(cli, topic.url)
    assert arms(report) == recount(rows)
    rows = [row for model in report["models"].values() for row in model["rows"]]
    assert {row["group"]["variant"] for row in rows if row["verdict"] is None} == {"control", "902"}


def test_a_posthog_export_gets_a_config_whose_counts_equal_a_recount(cli):
    rows = history({"new-cart": ["control", "test", "test", False, None], "dark": [True, False]})
    with Path("export.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["uuid", "event", "properties", "timestamp", "distinct_id"])
        for number, (user, at, flag, answer) in enumerate(rows):
            called = {"$feature_flag": flag, "$feature_flag_response": answer} if flag else {}
            properties = json.dumps({"$browser": "Firefox", "token": "phc_hush", **called})
            event = "$feature_flag_called" if flag else "purchase"
            table.writerow([f"e{number}", event, properties, at, user])
            table.writerow([f"p{number}", "$pageview", "{}", at, user])
    report = drafted_report(cli, "export.csv")
    assert arms(report) == recount(rows)
    assert report["models"]["posthog"]["rejected"] == 0
    again = cli("init", "export.csv")
    assert "properties.$browser" in again.err
    assert "phc_hush" not in again.out + again.err


def test_visitors_who_have_not_signed_in_are_the_units(cli):
    rows = history({"checkout": ["control", "one-page"]})
    write_lines("e.jsonl", [*segment_events(rows, "anonymousId"), {"userId": 1, "event": "Login"}])
    assert arms(drafted_report(cli, "e.jsonl")) == recount(rows)


@pytest.mark.parametrize(
    ("text", "kind", "settings"),
    [
        (
            "plan,mobile,converted\n" + "free,no,yes\npro,yes,no\n" * 5,
            "rates",
            {"success": "converted", "by": ["plan"]},
        ),
        (
            "user_id,group,converted\n1,treatment,1\n2,control,0\n3,control,1\n4,treatment,1\n",
            "experiments",
            {
                "unit": "user_id",
                "variant": "group",
                "control": "control",
                "goals": {"converted": "converted"},
            },
        ),
        (
            "variant,visitors,conversions\nA,100,7\nB,120,9\n",
            "rates",
            {"trials": "visitors", "successes": "conversions", "by": ["variant"]},
        ),
        (
            "team,body\n" + "".join(f"t{n % 2},my order {n} is late\n" for n in range(9)),
            "classifiers",
            {"label": "team", "text": ["body"]},
        ),
        ("status,ms\nok,5\nok,7\nok,8\nfailed,90\n", "rates", {"success": "status=ok"}),
        (
            "timestamp,id,group,action\n"
            + "".join(
                f"2016-09-24 17:4{n}:27,{n // 2},{('experiment', 'control')[n // 2 % 2]},{action}\n"
                for n, action in enumerate(["view", "click", "view", "view", "view", "view"])
            ),
            "experiments",
            {
                "unit": "id",
                "variant": "group",
                "control": "control",
                "goals": {"click": "action=click"},
                "within": "7d",
            },
        ),
        *(
            (
                f"member,{cell},stage\n"
                + "".join(f"m{n},{('exp', 'ctl')[n % 2]},enrolled\n" for n in range(8))
                + "m1,ctl,renewed\nm2,exp,renewed\n",
                "experiments",
                {
                    "unit": "member",
                    "variant": cell,
                    "control": "ctl",
                    "goals": {"renewed": "stage=renewed"},
                },
            )
            for cell in ("cell", "allocation")
        ),
        (
            "account_id,visitor_id,arm,revenue\n9,1,a,0\n9,2,b,12.5\n9,3,a,7\n9,4,b,0\n",
            "experiments",
            {
                "unit": "visitor_id",
                "variant": "arm",
                "control": "a",
                "goals": {"revenue": {"sum": "revenue"}},
            },
        ),
        (
            "airline_sentiment,retweet_count,text\n"
            + "".join(
                f"{('negative', 'positive')[n % 2]},{n // 9},my bag {n} is late\n"
                for n in range(10)
            ),
            "classifiers",
            {"label": "airline_sentiment", "text": ["text"]},
        ),
        (
            "type,a,b,c,d,e\n" + "edible,t,x,x,x,x\npoison,f,z,z,z,z\n" * 3,
            "classifiers",
            {"label": "type", "category": list("abcde")},
        ),
        (
            "user,event,variant\n1,seen,a\n2,seen,b\n1,purchase,\n3,purchase,\n",
            "experiments",
            {
                "unit": "user",
                "exposure": ["not(missing(variant))"],
                "variant": "variant",
                "control": "a",
                "goals": {"purchase": "event=purchase"},
            },
        ),
    ],
)
def test_a_plain_table_gets_the_model_that_fits_it(cli, text, kind, settings):
    assert drafted_config(cli, text)[kind] == {"main": settings}


def test_a_table_with_no_outcome_gets_its_fields_listed_and_no_guess(cli):
    rows = (f"{114_262 + n},{n / 7},{'AB'[n % 2]},{max(n - 17, 0)},0\n" for n in range(20))
    Path("wide.csv").write_text("ID,v1,v2,v3,v4\n" + "".join(rows))
    refused = cli("init", "wide.csv")
    assert (refused.code, refused.out) == (1, "")
    assert 'no field looks like an outcome. There are: "ID", "v1", "v2"' in refused.err


@pytest.mark.parametrize("spelled", ["{}", "e-{}", "170000000{}000"])
def test_an_events_own_id_is_set(cli, spelled):
    rows = "".join(f"{spelled.format(n)},{n % 2}\n" for n in range(10))
    assert drafted_config(cli, f"event_id,ok\n{rows}")["sources"]["events"]["id"] == "event_id"


def test_growthbooks_experiments_stay_apart_in_a_table_and_as_events(cli):
    rows = history({"cart": ["0", "1"], "search": ["0", "1", "2"]})
    flat = [
        {"user_id": user, "timestamp": f"{at:%FT%TZ}", "experimentId": name, "variationId": arm}
        | {"converted": name is None}
        for user, at, name, arm in rows
    ]
    write_lines("e.jsonl", flat)
    assert arms(drafted_report(cli, "e.jsonl")) == recount(rows)
    Path("new.toml").unlink()
    Path("new.db").unlink()
    text = "".join(json.dumps(event) + "\n" for event in segment_events(rows))
    Path("e.jsonl").write_text(text.replace("_id", "Id").replace("timestamp", "originalTimestamp"))
    assert arms(drafted_report(cli, "e.jsonl")) == recount(rows)


def test_each_experiment_is_judged_by_its_own_control_and_a_new_one_too(cli):
    seen = {"cart v1.2": ["baseline", "new"], "search": ["control", "ai"]}
    write_lines("e.jsonl", segment_events(history(seen)))
    assert cli("init", "e.jsonl", "--output", "new.toml").code == 0
    write_lines("e.jsonl", segment_events(rows := history(seen | {"later": ["control", "b"]})))
    [model] = (report := cli("run", "new.toml", "--until-end", "--json").json)["models"].values()
    assert arms(report) == recount(rows)
    assert {row["group"]["variant"] for row in model["rows"] if row["verdict"]} == {
        "new",
        "ai",
        "b",
    }


def test_posthogs_rules_and_holdouts_are_read_as_it_means_them(cli):
    def event(name, user, flag, answer, **more):
        flags = {"": flag, "_response": answer} | {f"_{key}": more[key] for key in more}
        properties = {f"$feature_flag{key}": value for key, value in flags.items()}
        return {"event": name, "distinct_id": user, "properties": properties}

    called, exposure = "$feature_flag_called", "$experiment_exposure"
    events = [
        event(called, 1, "cart", "control"),
        event(exposure, 1, "cart", "control"),
        event(exposure, 2, "cart", "test"),
        event(called, 3, "cart", "holdout-727"),
        event(called, 4, "price", "low", config_version=2, variant_key="control"),
        event(exposure, 4, "price", "low", variant_key="control"),
        event(exposure, 5, "price", "low", variant_key="copy"),
        event(called, 6, "price", "low", config_version=2, reason_code="holdout"),
        *({"event": "purchase", "distinct_id": user} for user in (2, 3, 4, 6)),
    ]
    write_lines("e.jsonl", events)
    assert arms(drafted_report(cli, "e.jsonl")) == {
        ("cart", "control"): [0, 1],
        ("cart", "test"): [1, 1],
        ("price", "control"): [1, 1],
        ("price", "copy"): [0, 1],
    }


def segment(event, visitor, user=None, **properties):
    return {"event": event, "anonymousId": visitor, "userId": user, "properties": properties}


def posthog(event, distinct_id, **properties):
    return {"event": event, "distinct_id": distinct_id, "properties": properties}


def flag(variant):
    return {"$feature_flag": "cart", "$feature_flag_response": variant}


SEGMENT = [
    segment("Experiment Viewed", "a1", experiment_id="cart", variation_id="control"),
    segment("Experiment Viewed", "a2", experiment_id="cart", variation_id="test"),
    segment("Order Completed", "a1", revenue=5),
    segment(None, "a2", "u2"),
    segment("Order Completed", None, "u2", revenue=20),
]
POSTHOG = [
    posthog("$feature_flag_called", "a1", **flag("control")),
    posthog("$feature_flag_called", "a2", **flag("test")),
    posthog("purchase", "a1", revenue=5),
    posthog("$identify", "u2", **{"$anon_distinct_id": "a2"}),
    posthog("purchase", "u2", revenue=20),
]


@pytest.mark.parametrize("sampled", [3, 5], ids=["before any login", "after one"])
@pytest.mark.parametrize(
    ("events", "time", "event_id"),
    [
        (SEGMENT, "timestamp", "messageId"),
        (SEGMENT, "originalTimestamp", "messageId"),
        (POSTHOG, "timestamp", "uuid"),
    ],
    ids=["Segment", "RudderStack", "PostHog"],
)
def test_what_a_visitor_spends_after_signing_in_counts_once(cli, events, time, event_id, sampled):
    stamped = [
        one | {time: f"2025-03-03T10:0{n}:00Z", event_id: f"m{n}"} for n, one in enumerate(events)
    ]
    write_lines("e.jsonl", stamped[:sampled])
    assert cli("init", "e.jsonl", "--output", "new.toml").code == 0
    assert cli("check", "new.toml").code == 0
    write_lines("e.jsonl", [*stamped, stamped[-1]])
    [model] = cli("run", "new.toml", "--until-end", "--json").json["models"].values()
    sums = [row for row in model["rows"] if row["measure"] == "sum"]
    assert [(row["trials"], row["total"]) for row in sums] == [(1, 5), (1, 20)]


@pytest.mark.parametrize(
    ("events", "join"),
    [
        (SEGMENT, {"type": "alias", "previousId": "a2", "userId": "u2"}),
        (SEGMENT, {"type": "alias", "previousId": "a2", "anonymousId": "x", "userId": "u2"}),
        (POSTHOG, posthog("$create_alias", "a2", alias="u2")),
        (POSTHOG, posthog("$create_alias", "u2", alias="a2")),
        (POSTHOG, posthog("$merge_dangerously", "u2", alias="a2")),
    ],
)
def test_an_alias_that_the_sample_missed_joins_ids(cli, events, join):
    write_lines("e.jsonl", events[:3])
    assert cli("init", "e.jsonl", "--output", "new.toml").code == 0
    write_lines("e.jsonl", [*events[:3], join, events[4]])
    [model] = cli("run", "new.toml", "--until-end", "--json").json["models"].values()
    assert [row["total"] for row in model["rows"] if row["measure"] == "sum"] == [5, 20]


def revenue(cli, sampled, later=()):
    """The control's sums, where these are the properties of its one user's orders."""
    orders = [segment("Order Completed", "a1", **one) for one in (*sampled, *later)]
    write_lines("e.jsonl", [*SEGMENT[:2], *orders[: len(sampled)]])
    assert cli("init", "e.jsonl", "--output", "new.toml").code == 0
    write_lines("e.jsonl", [*SEGMENT[:2], *orders])
    [model] = cli("run", "new.toml", "--until-end", "--json").json["models"].values()
    return [row["total"] for row in model["rows"] if row["measure"] == "sum"][:1]


def test_an_order_that_is_sent_twice_adds_once(cli):
    orders = [{"order_id": order, "total": 20} for order in ("o1", "o1", "o2")]
    assert revenue(cli, orders, later=[{"total": 3}]) == [43]


DOLLARS, YEN = {"total": 20, "currency": "USD"}, {"total": 3000, "currency": "JPY"}


def test_mixed_currencies_get_a_sum_each_for_the_user_to_choose(cli):
    assert revenue(cli, [DOLLARS, YEN]) == []
    config = Path("new.toml")
    config.write_text(config.read_text().replace("# goals.revenue_usd", "goals.revenue_usd"))
    [model] = cli("run", "new.toml", "--until-end", "--json").json["models"].values()
    assert [row["total"] for row in model["rows"] if row["measure"] == "sum"] == [20, 0]


def test_a_currency_that_the_sample_missed_is_not_added(cli):
    assert revenue(cli, [DOLLARS], later=[YEN, {"total": 3}]) == [23]


def test_a_time_that_cannot_be_read_is_pointed_out(cli):
    config = drafted_config(cli, "time,ok\n" + "".join(f"4572{n}.5,{n % 2}\n" for n in range(4)))
    assert "time" not in config["sources"]["events"]
    assert '# time = "time"' in Path("new.toml").read_text()


def test_dates_in_doubt_are_left_for_the_user_to_settle(cli):
    text = "sent;hours;ok\n01/02/2025;2,5;yes\n02/03/2025;3,5;no\n"
    assert drafted_config(cli, text)["sources"]["events"] == {"url": "./rows.csv"}
    assert '# date_order = "day-first"' in Path("new.toml").read_text()
    Path("new.toml").unlink()
    Path("new.db").unlink()
    source = drafted_config(cli, text, "--date-order", "month-first")["sources"]["events"]
    assert (source["time"], source["date_order"]) == ("sent", "month-first")


def test_a_printed_config_runs_from_any_folder(cli):
    write_lines("e.jsonl", [{"ok": True}, {"ok": False}])
    Path("elsewhere").mkdir()
    Path("elsewhere/e.toml").write_text(cli("init", "e.jsonl").out)
    assert (
        cli("run", "elsewhere/e.toml", "--until-end", "--json").json["models"]["main"]["events"]
        == 2
    )


def test_text_in_events_stays_text_and_never_reads_the_environment(cli):
    odd = ['a"\n[rates.evil]\nsuccess = "x', "[red]\x1b[2J|\\"]
    write_lines(
        "e.jsonl", [{"${HOME}": True, "k<=\n#.status": value} for value in [*odd, odd[0], odd[0]]]
    )
    report = drafted_report(cli, "e.jsonl")
    assert list(report["models"]) == ["main"]
    assert report["models"]["main"]["rows"][0]["successes"] == 3
    shown = cli("init", "e.jsonl")
    assert "${" not in shown.out
    assert "\x1b" not in shown.out + shown.err


@given(st.text(), st.text())
def test_any_text_is_read_back_from_a_config(value, comment):
    section = Section(
        "s", comment, [Setting("k", [value], comment), Setting("off", value, "", False)]
    )
    assert tomllib.loads(document([section])) == {"s": {"k": [value]}}


@given(st.text("ab=<|\"' ,", min_size=1), st.text('ab=<|", ', min_size=1).map(str.strip))
def test_a_drafted_condition_means_its_field_and_value(field, value):
    if text := condition(field, "=", [value]):
        parsed = parse_condition(text)
        assert (parsed.field.strip(), parsed.values) == (field.strip(), (value,))
    else:
        assert not (value and field.strip()) or '"' in field


def test_a_registrys_login_stays_out_of_the_config(cli):
    write_lines("e.jsonl", [{"ok": True}])
    drafted = cli("init", "e.jsonl", "--registry", "http://key:hunter2@127.0.0.1:1")
    assert 'registry = "${REGISTRY_URL}"' in drafted.out
    assert "hunter2" not in drafted.out + drafted.err


def test_a_config_that_is_there_is_not_overwritten(cli):
    write_lines("e.jsonl", [{"ok": True}])
    Path("mine.toml").write_text("mine")
    refused = cli("init", "e.jsonl", "--output", "mine.toml")
    assert (refused.code, Path("mine.toml").read_text()) == (2, "mine")


def test_a_source_with_nothing_to_read_says_why(cli, broker):
    topic = broker.topic()
    assert "no events yet" in cli("init", topic.url).err
    topic.send([b"\0\0\0\0\1\2"])
    refused = cli("init", topic.url)
    assert refused.code == 1
    assert "for Avro, name the source's registry" in refused.err


def drafted_rate(cli, events, *flags):
    Path("e.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in events))
    rows = drafted_report(cli, "e.jsonl", *flags)["models"]["main"]["rows"]
    return [(*row["group"].values(), row["successes"], row["trials"]) for row in rows]


@pytest.mark.parametrize("flags", [(), ("--id", "impression_id")])
def test_impressions_and_their_clicks_are_joined(cli, flags):
    events = [{"impression_id": n, "event": "impression", "ad": f"a{n}"} for n in (1, 2)]
    events.append({"impression_id": 1, "event": "click"})
    assert drafted_rate(cli, events, *flags) == [("a1", 1, 1), ("a2", 0, 1)]


@pytest.mark.parametrize("envelope", [False, True])
def test_a_payment_that_settles_counts_once(cli, envelope):
    rows = [{"payment_id": n, "user_id": n // 2, "status": "pending"} for n in range(50)]
    rows += [row | {"status": "ok" if n < 30 else "failed"} for n, row in enumerate(rows[:40])]
    changes = [
        {
            "op": "cu"[n >= 50],
            "before": None,
            "after": row,
            "source": {"ts_ms": 1_700_000_000_000 + n},
        }
        for n, row in enumerate(rows)
    ]
    assert drafted_rate(cli, changes if envelope else rows) == [(30, 40)]


def test_a_merchant_with_several_payments_is_no_key(cli):
    events = [{"merchant_id": n // 3, "status": "ok" if n % 3 else "failed"} for n in range(90)]
    assert drafted_rate(cli, events) == [(60, 90)]


@pytest.mark.parametrize("loaded", ["_fivetran_synced", "_airbyte_extracted_at", "loaded_at"])
@pytest.mark.parametrize("own", ["created", "paid_on_date"])
def test_the_loaders_time_is_not_the_events(cli, loaded, own):
    text = f"{loaded},{own},ok\n" + "2025-03-09T00:00:00Z,2025-03-01T10:00:00Z,true\n" * 9
    assert drafted_config(cli, text)["sources"]["events"]["time"] == own


@pytest.mark.parametrize("first", ["page", "variant"])
def test_of_two_flags_it_names_both_and_picks_neither(cli, first):
    rows = "".join(f"{'ab'[n % 2]},{int(n % 3 == 0)},{int(n % 7 == 0)}\n" for n in range(50))
    Path("rows.csv").write_text(f"{first},weekend,Revenue\n{rows}")
    draft = cli("init", "rows.csv").out
    for name in ("weekend", "Revenue"):
        assert f' = "{name}"' in draft
        assert name not in str(tomllib.loads(draft))


@pytest.mark.parametrize(("dealt_by", "cluster"), [(4, "account_id"), (1, None)])
def test_an_account_whose_users_share_a_variant_is_the_cluster(cli, dealt_by, cluster):
    rows = (f"{n},{n // 4},{'AB'[n // dealt_by % 2]},{n % 3 == 0}\n" for n in range(80))
    config = drafted_config(cli, "user_id,account_id,variant,converted\n" + "".join(rows))
    [model] = config["experiments"].values()
    assert model.get("cluster") == cluster
