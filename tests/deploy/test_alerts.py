"""Each rule, through `promtool test rules`, on series where it must fire and must not."""

import json
import subprocess

import pytest

from tests.deploy.stack import DASHBOARDS, PROMETHEUS_CONFIG, RULES, RULES_FILE, Prometheus
from tests.services import require

pytestmark = pytest.mark.slow

JOB = {"job": "shop"}


def on_two_workers(metric, values, **labels):
    return [series(metric, values, instance=one, pod=one, **labels) for one in "ab"]


def series(metric, values, **labels):
    """`values` has one sample a minute. Rules are judged at minute 20."""
    pairs = ",".join(f'{name}="{value}"' for name, value in (JOB | labels).items())
    return {"series": f"stream_bayes_{metric}{{{pairs}}}", "values": values}


def rejecting(*per_minute):
    """100 events a minute, of which these are rejected, each number for its own reason."""
    return on_two_workers("events_total", f"0+{100 - sum(per_minute)}x20", model="m") + [
        one
        for reason, count in enumerate(per_minute)
        for one in on_two_workers("rejected_total", f"0+{count}x20", model="m", reason=reason)
    ]


def conflicts(*chances, kind="rate", weight=0.2, groups=None):
    found = on_two_workers("rate_groups", f"{groups or len(chances)}x20", model="m")
    for group, chance in enumerate(chances):
        found += on_two_workers(f"{kind}_prior_conflict", f"{chance}x20", model="m", group=group)
        found += on_two_workers(f"{kind}_prior_weight", f"{weight}x20", model="m", group=group)
    return found


def newest(values):
    return on_two_workers("source_newest_event_timestamp_seconds", values, model="m", source="s")


def alarm(values="1x20", stale="3600+60x20", times="0+60x20", lag=5, group="acme", **labels):
    return [
        *on_two_workers(
            "rate_incident", values, model="m", group=group, **{"alarm": "low"} | labels
        ),
        *on_two_workers("rate_alarm", "1x20", model="m", group="acme/fr", alarm="low"),
        *on_two_workers("rate_stale_after_timestamp_seconds", stale, model="m"),
        *on_two_workers("source_lag", f"{lag}x20", model="m", source="s"),
        *newest(times),
    ]


def lag(values):
    return [
        series("source_lag", values, instance="a", pod="a", source="s", model=one) for one in "mn"
    ]


TEST, ARM = {"model": "m", "experiment": "e"}, {"model": "m", "group": "e/refund/B"}


def check(name, state="failed", **labels):
    return on_two_workers("experiment_check", "1x20", **TEST, check=name, state=state, **labels)


FIRING = [
    (
        "BrokenSplit",
        check("split") + check("ramp"),
        TEST,
        "m: the users of e are not split as planned.",
    ),
    (
        "FailedCheck",
        check("amounts", goal="revenue") + check("split"),
        TEST | {"check": "amounts", "goal": "revenue"},
        "m: e fails the check amounts on revenue.",
    ),
    (
        "FailedCheck",
        check("crossovers"),
        TEST | {"check": "crossovers"},
        "m: e fails the check crossovers.",
    ),
    (
        "RollBack",
        on_two_workers("experiment_decision", "1x20", **TEST, decision="roll_back"),
        TEST,
        "m: roll e back.",
    ),
    (
        "GuardrailWorse",
        on_two_workers("experiment_verdict", "1x20", **ARM, verdict="worse"),
        ARM | {"verdict": "worse"},
        "m: e/refund/B is worse than the control.",
    ),
    (
        "EarlyWarning",
        on_two_workers("experiment_early_warning", "1x20", **ARM),
        ARM,
        "m: e/refund/B does far worse than the control so far.",
    ),
    (
        "ModelStopped",
        on_two_workers("model_up", "0x20", model="m"),
        {"model": "m"},
        "m has stopped counting.",
    ),
    *(
        (
            "PriorConflict",
            inputs,
            {"model": "m"},
            "m: the data of most groups contradict the prior.",
        )
        for inputs in (conflicts(0.0009), conflicts(0.5, 0.0003, 0.0003))
    ),
    *(
        ("Alarm", inputs, {"model": "m", "group": "acme", "alarm": "low"}, "m: acme is low.")
        for inputs in (alarm(), alarm("1x15 stale _x3"), alarm(times="0x20", lag=0))
    ),
    (
        "Alarm",
        alarm(alarm="volume", by_provider="acme"),
        {"model": "m", "group": "acme", "alarm": "volume", "by_provider": "acme"},
        "m: acme is short of trials.",
    ),
    ("Alarm", alarm(group=""), {"model": "m", "alarm": "low"}, "m is low."),
    (
        "SourceDown",
        [series("source_up", "0x20", instance="a", source="s", model=one) for one in "mn"],
        {"source": "s"},
        "The source s is down.",
    ),
    (
        "StreamQuiet",
        newest("0+60x4 240x16"),
        {"source": "s"},
        "The source s has had no new event for 15 minutes.",
    ),
    (
        "Drift",
        on_two_workers("classifier_drift", "1x20", model="m"),
        {"model": "m"},
        "m: the share of errors has risen.",
    ),
    ("GrowingLag", lag("0+5000x20"), {"instance": "a", "source": "s"}, "a is falling behind s."),
    ("HighRejectShare", rejecting(4, 4), {"model": "m"}, "m: 8% of its events are rejected."),
    (
        "MessagesSetAside",
        on_two_workers("outbox_set_aside_total", "0x15 1x4", destination="oncall"),
        {"destination": "oncall"},
        "oncall refuses messages.",
    ),
    (
        "StoreDown",
        [series("store_up", "0x20", instance="a"), series("store_up", "1x20", instance="b")],
        {"instance": "a"},
        "a can't reach its store.",
    ),
]

ENDED = on_two_workers("experiment_ended", "1x20", **TEST)

QUIET = [
    *(
        (rule, ENDED + on_two_workers(f"experiment_{metric}", values, **TEST, **labels))
        for rule, metric, values, labels in (
            ("RollBack", "decision", "1x20", {"decision": "roll_back"}),
            ("GuardrailWorse", "verdict", "1x20", {"verdict": "worse"}),
            ("EarlyWarning", "early_warning", "1x20", {}),
        )
    ),
    ("RollBack", on_two_workers("experiment_decision", "1x20", **TEST, decision="wait")),
    ("BrokenSplit", ENDED + check("split")),
    ("BrokenSplit", check("split", "ok") + check("amounts")),
    ("FailedCheck", ENDED + check("amounts")),
    ("FailedCheck", check("amounts", "ok") + check("ramp")),
    *(
        ("GuardrailWorse", on_two_workers("experiment_verdict", "1x20", **ARM, verdict=verdict))
        for verdict in ("better", "undecided", "blocked")
    ),
    ("EarlyWarning", on_two_workers("experiment_early_warning", "0x20", **ARM)),
    ("ModelStopped", on_two_workers("model_up", "1x20", model="m")),
    ("PriorConflict", conflicts(0.5, 0.5, 1e-9)),  # One provider is always at 78%.
    ("PriorConflict", conflicts(1e-9, 1e-9, kind="experiment")),  # No orders yet.
    ("PriorConflict", conflicts(1e-9, weight=0.01)),
    ("PriorConflict", conflicts(0.0006, 0.0006)),
    ("PriorConflict", conflicts(1e-9, 1e-9, groups=5)),
    ("PriorConflict", conflicts(1e-9) + on_two_workers("rate_groups_in_alarm", "0x20", model="m")),
    ("Alarm", alarm("1x5 stale _x13")),
    ("Alarm", alarm(stale="0x20", lag=0)),
    ("Alarm", alarm(times="-2000+60x20")),
    ("SourceDown", on_two_workers("source_up", "1x19 0", source="s", model="m")),
    ("StreamQuiet", newest("0+60x20")),
    ("StreamQuiet", newest("0x20")),
    ("StreamQuiet", newest("-90000+600x20")),  # A backlog.
    ("Drift", on_two_workers("classifier_drift", "0x20", model="m")),
    ("GrowingLag", lag("900000-5000x20")),
    ("GrowingLag", lag("0+10x20")),
    ("GrowingLag", lag("0x15 20000+5000x4")),
    ("HighRejectShare", rejecting(2, 2)),
    ("HighRejectShare", rejecting()),
    ("MessagesSetAside", on_two_workers("outbox_set_aside_total", "0 7x19", destination="oncall")),
    ("StoreDown", on_two_workers("store_up", "1x19 0")),
]


def promtool(*arguments):
    done = subprocess.run([require("promtool"), *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def judged(tmp_path, name, inputs, alerts):
    expected = {"eval_time": "20m", "alertname": RULES[name]["alert"], "exp_alerts": alerts}
    case = {"interval": "1m", "input_series": inputs, "alert_rule_test": [expected]}
    path = tmp_path / "case.yml"
    path.write_text(json.dumps({"rule_files": [str(RULES_FILE)], "tests": [case]}))
    return promtool("test", "rules", path)


@pytest.mark.parametrize(
    ("name", "inputs", "labels", "summary"), FIRING, ids=[c[0] for c in FIRING]
)
def test_a_rule_fires_once_however_many_workers_export(tmp_path, name, inputs, labels, summary):
    check_fires(tmp_path, name, inputs, labels, summary)


def check_fires(tmp_path, name, inputs, labels, summary):
    alert = {
        "exp_labels": JOB | labels | RULES[name]["labels"],
        "exp_annotations": RULES[name]["annotations"] | {"summary": summary},
    }
    code, output = judged(tmp_path, name, inputs, [alert])
    assert code == 0, output


@pytest.mark.parametrize(("name", "inputs"), QUIET, ids=[case[0] for case in QUIET])
def test_a_rule_stays_quiet(tmp_path, name, inputs):
    code, output = judged(tmp_path, name, inputs, [])
    assert code == 0, output


def test_a_model_of_the_same_name_in_another_job_hides_nothing(tmp_path):
    others = on_two_workers("events_total", "0+9000x20", model="m", job="staging")
    name, inputs, labels, summary = next(one for one in FIRING if one[0] == "HighRejectShare")
    check_fires(tmp_path, name, inputs + others, labels, summary)


def test_grafana_says_what_to_mend_for_a_failed_check_and_not_that_all_pass(tmp_path):
    [panel] = (one for one in DASHBOARDS["experiments"]["panels"] if one["title"] == "Checks")
    query = Prometheus(None).interpolated(
        panel["targets"][0]["expr"], "experiments", {"job": ["shop"]}
    )
    words = panel["fieldConfig"]["defaults"]["mappings"][0]["options"]
    [code] = (int(code) for code, one in words.items() if "once_per" in one["text"])
    labels = '{job="shop",model="m",experiment="e",check="repeats",goal="revenue"}'
    expected = {
        "expr": query,
        "eval_time": "20m",
        "exp_samples": [{"labels": labels, "value": code}],
    }
    inputs = check("repeats", goal="revenue") + check("split", "ok")
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [expected]}
    (tmp_path / "case.yml").write_text(json.dumps({"tests": [case]}))
    code, output = promtool("test", "rules", tmp_path / "case.yml")
    assert code == 0, output


def test_every_selector_of_the_rules_can_be_confined_to_a_job():
    rules = " ".join(rule["expr"] for rule in RULES.values())
    assert rules.count("stream_bayes_") == rules.count('job=~".*"')


def test_every_rule_has_both_kinds_of_case():
    assert {case[0] for case in FIRING} == {case[0] for case in QUIET} == RULES.keys()


def test_promtool_accepts_the_config():
    code, output = promtool("check", "config", "--syntax-only", PROMETHEUS_CONFIG)
    assert code == 0, output
