"""Each rule, through `promtool test rules`, on series where it must fire and must not."""

import json
import subprocess

import pytest

from tests.deploy.stack import PROMETHEUS_CONFIG, RULES, RULES_FILE
from tests.services import require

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


def conflicts(kind, *chances):
    return [
        one
        for group, chance in enumerate(chances)
        for one in on_two_workers(f"{kind}_prior_conflict", f"{chance}x20", model="m", group=group)
    ]


def lag(values):
    return [
        series("source_lag", values, instance="a", pod="a", source="s", model=one) for one in "mn"
    ]


TEST, ARM = {"model": "m", "experiment": "e"}, {"model": "m", "group": "e/refund/B"}

FIRING = [
    (
        "BrokenSplit",
        on_two_workers("experiment_split_mismatch", "1x20", **TEST),
        TEST,
        "m: the users of e are not split as planned.",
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
            conflicts(kind, 0.5, 0.0004),
            {"model": "m", "group": "1"},
            "m: the data contradict the prior for 1.",
        )
        for kind in ("rate", "experiment")
    ),
    (
        "PriorConflict",
        on_two_workers("rate_prior_conflict", "0.0009x20", model="m"),
        {"model": "m"},
        "m: the data contradict the prior.",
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
        "StoreDown",
        [series("store_up", "0x20", instance="a"), series("store_up", "1x20", instance="b")],
        {"instance": "a"},
        "a can't reach its store.",
    ),
]

QUIET = [
    ("BrokenSplit", on_two_workers("experiment_split_mismatch", "0x20", **TEST)),
    *(
        ("GuardrailWorse", on_two_workers("experiment_verdict", "1x20", **ARM, verdict=verdict))
        for verdict in ("better", "undecided", "blocked")
    ),
    ("EarlyWarning", on_two_workers("experiment_early_warning", "0x20", **ARM)),
    ("ModelStopped", on_two_workers("model_up", "1x20", model="m")),
    ("PriorConflict", conflicts("rate", 0.5, 0.0006)),
    ("PriorConflict", conflicts("rate", 0.0004) + on_two_workers("rate_groups", "3x20", model="m")),
    ("PriorConflict", conflicts("classifier", 0.5, 0.0004)),
    ("Drift", on_two_workers("classifier_drift", "0x20", model="m")),
    ("GrowingLag", lag("900000-5000x20")),
    ("GrowingLag", lag("0+10x20")),
    ("GrowingLag", lag("0x15 20000+5000x4")),
    ("HighRejectShare", rejecting(2, 2)),
    ("HighRejectShare", rejecting()),
    ("StoreDown", on_two_workers("store_up", "1x19 0")),
]


def promtool(*arguments):
    done = subprocess.run([require("promtool"), *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def judged(tmp_path, name, inputs, alerts):
    check = {"eval_time": "20m", "alertname": RULES[name]["alert"], "exp_alerts": alerts}
    case = {"interval": "1m", "input_series": inputs, "alert_rule_test": [check]}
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


def test_every_selector_of_the_rules_can_be_confined_to_a_job():
    rules = " ".join(rule["expr"] for rule in RULES.values())
    assert rules.count("stream_bayes_") == rules.count('job=~".*"')


def test_every_rule_has_both_kinds_of_case():
    assert {case[0] for case in FIRING} == {case[0] for case in QUIET} == RULES.keys()


def test_promtool_accepts_the_config():
    code, output = promtool("check", "config", "--syntax-only", PROMETHEUS_CONFIG)
    assert code == 0, output
