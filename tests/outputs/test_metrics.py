import subprocess

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_bayes import Classifier, Experiment, Rate, UnavailableError, Updater, limits
from stream_bayes.outputs.metrics import ReportCollector, exposition, model_lines
from tests.services import require

NAMES = ['a"b\\c', "<script>", "a\nb", "a/b", "a", "b/a", "(none)", None]


def scrape(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    return generate_latest(registry).decode()


def series(updater, name=""):
    families = text_string_to_metric_families(scrape(updater.collector()))
    return [s for family in families for s in family.samples if s.name.endswith(name)]


def updater_of(models, events):
    updater = Updater(models)
    updater.update(events)
    return updater


def test_a_rate_carries_its_model_its_group_and_a_label_per_field():
    model = Rate(success="ok", by="properties.provider", prior="flat")
    updater = updater_of({"payments": model}, [{"ok": 1, "properties": {"provider": "acme"}}])
    labels = {"model": "payments", "group": "acme", "by_properties_provider": "acme"}
    assert [(s.labels, s.value) for s in series(updater, "stream_bayes_rate_estimate")] == [
        (labels | {"estimator": estimator}, pytest.approx(value))
        for estimator, value in (("mle", 1), ("map", 1), ("mean", 2 / 3))
    ]


def test_a_figure_that_does_not_exist_is_absent():
    found = series(Updater({"r": Rate(success="ok")}), "rate_estimate")
    assert [sample.labels["estimator"] for sample in found] == ["map", "mean"]


def test_any_names_give_a_clean_scrape_without_a_duplicate_series():
    models = {
        "rate": Rate(success="ok", by=["x.y", "x_y"]),
        "test": Experiment(unit="n", variant="x.y", control="a", goal="ok", by="x_y"),
        "class": Classifier(label="x.y", category=["x_y", "ok"], pairs=True, key="n"),
    }
    pairs = [(first, second) for first in NAMES for second in NAMES]
    events = [{"n": n, "ok": n % 2, "x.y": a, "x_y": b} for n, (a, b) in enumerate(pairs)]
    updater = updater_of(models, events)
    found = series(updater)
    assert len({(s.name, *sorted(s.labels.items())) for s in found}) == len(found)
    text = exposition(model_lines(*one, limits.SERIES) for one in updater.report().models.items())
    served = text_string_to_metric_families(text.decode())
    assert sorted(map(repr, (s for family in served for s in family.samples))) == sorted(
        repr(s) for s in found if "_store_" not in s.name
    )
    trials = series(updater, "stream_bayes_rate_trials")
    assert {s.labels["by_x_y"] for s in trials} == {name or "" for name in NAMES}
    assert len({s.labels["group"] for s in trials}) == len(trials) == len(pairs)
    assert "a/<script>" in {s.labels["group"] for s in trials}
    checked = subprocess.run(
        [require("promtool"), "check", "metrics"],
        input=text,
        capture_output=True,
    )
    assert (checked.returncode, checked.stderr) == (0, b"")


def counts(groups):
    return [{"g": name, "k": k, "n": n} for name, (k, n) in groups.items()]


def test_past_max_series_conflicts_and_then_the_busiest_stay_and_the_rest_are_counted():
    events = counts({n: (n, 2 * n) for n in range(10, 30)} | {"bad": (0, 9), "worse": (0, 15)})

    def exporting(**limit):
        model = Rate(successes="k", trials="n", by="g", prior="50%:100", **limit)
        return updater_of({"r": model}, events)

    updater, everything = exporting(max_series=65), series(exporting())
    assert [s.labels["group"] for s in series(updater, "rate_trials")] == [
        "worse",
        "bad",
        "29",
        "28",
    ]
    assert len(series(updater)) + series(updater, "series_left_out")[0].value == len(everything)
    for name in ("rate_groups", "rate_groups_prior_weight", "rate_faded_share"):
        assert series(exporting(max_series=0), name) == series(exporting(), name) != []


def test_many_fitted_priors_leave_room_for_rows():
    events = [{"p": n % 30, "g": n, "k": n % 7, "n": 10} for n in range(600)]
    model = Rate(successes="k", trials="n", by=["p", "g"], pool_by="p", max_series=100)
    updater = updater_of({"r": model}, events)
    names = [s.name for s in series(updater) if "_rate_" in s.name]
    assert 87 < len(names) <= 100
    assert names.count("stream_bayes_rate_trials") == 3
    assert "(all)" in {s.labels["pool"] for s in series(updater, "fitted_prior_mean")}


def test_another_kind_keeps_its_busiest_rows_within_the_fixed_limit(monkeypatch):
    monkeypatch.setattr(limits, "SERIES", 120)
    model = Experiment(unit="u", variant="v", control="a", goal="ok", experiment="e")
    events = [{"u": u, "v": "ab"[u % 2], "ok": u % 3 == 0, "e": u // 20} for u in range(70, 90)]
    events += [{"u": u, "v": "ab"[u % 2], "ok": u % 3 == 0, "e": "z"} for u in range(50)]
    updater = updater_of({"x": model}, events)
    assert [s.value for s in series(updater, "experiment_trials")][:2] == [25, 25]
    assert series(updater, "series_left_out")[0].value > 0
    assert sum("_experiment_" in one.name for one in series(updater)) <= limits.SERIES


def test_a_store_that_is_down_gives_no_stale_estimate():
    updater = updater_of({"r": Rate(success="ok")}, [{"ok": 1}])
    answers = [updater.report()]

    def report():
        if not answers:
            raise UnavailableError("down")
        return answers.pop()

    collector = ReportCollector(report, size=lambda: 0, max_series={"r": 100})
    assert "rate_estimate" in scrape(collector)
    assert scrape(collector).splitlines()[2:] == ["stream_bayes_store_up 0.0"]
