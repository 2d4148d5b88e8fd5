import subprocess

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_bayes import Classifier, Experiment, Rate, UnavailableError, Updater, limits
from stream_bayes.outputs.metrics import ReportCollector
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
    served = text_string_to_metric_families(updater.collector().text().decode())
    assert sorted(map(repr, (s for family in served for s in family.samples))) == sorted(
        map(repr, found)
    )
    trials = series(updater, "stream_bayes_rate_trials")
    assert {s.labels["by_x_y"] for s in trials} == {name or "" for name in NAMES}
    assert len({s.labels["group"] for s in trials}) == len(trials) == len(pairs)
    assert "a/<script>" in {s.labels["group"] for s in trials}
    checked = subprocess.run(
        [require("promtool"), "check", "metrics"],
        input=updater.collector().text(),
        capture_output=True,
    )
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_past_the_cap_the_largest_rows_stay_and_the_rest_are_counted(monkeypatch):
    events = [{"g": n, "k": 1, "n": n} for n in range(1, 21)]
    models = {"r": Rate(successes="k", trials="n", by="g")}
    everything = len(series(updater_of(models, events)))
    monkeypatch.setattr(limits, "SERIES", 6 + 30)  # The summaries over all groups come first.
    updater = updater_of(models, events)
    assert [s.value for s in series(updater, "rate_trials")] == [20, 19]
    assert len(series(updater)) + series(updater, "series_left_out")[0].value == everything


def test_a_store_that_is_down_gives_no_stale_estimate():
    updater = updater_of({"r": Rate(success="ok")}, [{"ok": 1}])
    answers = [updater.report()]

    def report():
        if not answers:
            raise UnavailableError("down")
        return answers.pop()

    collector = ReportCollector(report, size=lambda: 0)
    assert "rate_estimate" in scrape(collector)
    assert scrape(collector).splitlines()[2:] == ["stream_bayes_store_up 0.0"]
