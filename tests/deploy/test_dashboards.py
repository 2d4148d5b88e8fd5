import re

import pytest

from deploy.grafana.__main__ import FOLDER, generated
from tests.deploy.stack import DASHBOARDS, ROOT, STORY, variables_of

pytestmark = pytest.mark.slow


def test_the_committed_json_is_what_the_code_generates():
    committed = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert committed == generated(), "Run: python -m deploy.grafana"


def test_panels_fill_their_rows_and_never_overlap():
    for dashboard in DASHBOARDS.values():
        places = [panel["gridPos"] for panel in dashboard["panels"]]
        cells = sorted(
            (y, x)
            for place in places
            for y in range(place["y"], place["y"] + place["h"])
            for x in range(place["x"], place["x"] + place["w"])
        )
        assert cells == [divmod(cell, 24) for cell in range(len(cells))]


def test_every_variable_is_used_and_every_one_used_is_declared():
    for name, dashboard in DASHBOARDS.items():
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        assert set(re.findall(r"\$\{(\w+)", " ".join(queries))) == variables_of(name).keys()


def test_every_selector_is_of_the_chosen_job_and_none_keeps_a_scrapes_labels():
    for dashboard in DASHBOARDS.values():
        for query in (one["expr"] for panel in dashboard["panels"] for one in panel["targets"]):
            metrics = re.findall(r"\b(?:stream_bayes|process)_\w+", query)
            assert len(metrics) == query.count("{job=~`${job:regex}`") > 0, query
            assert "without" not in query


def test_every_metric_is_one_that_the_reference_lists():
    reference = (ROOT / "docs/reference.md").read_text()
    for name in set(re.findall(r"stream_bayes_(\w+?)(?:_bucket)?\{", str(DASHBOARDS))):
        of_any_kind = "KIND_" + name.partition("_")[2]
        assert re.search(rf"`(stream_bayes_)?({name}|{of_any_kind})\b", reference), name


def test_the_first_row_repeats_for_each_group_with_a_band_and_fixed_colours():
    story, weight, *_ = DASHBOARDS["rates"]["panels"]
    assert story["title"] == STORY
    assert [(one["repeat"], one["gridPos"]["y"]) for one in (story, weight)] == [("group", 0)] * 2
    assert not variables_of("rates")["group"].get("includeAll")
    styles = {
        one["matcher"]["options"]: {change["id"]: change["value"] for change in one["properties"]}
        for one in story["fieldConfig"]["overrides"]
    }
    colours = {one["legendFormat"]: styles[one["refId"]]["color"] for one in story["targets"]}
    assert len({colours[line]["fixedColor"] for line in ("MLE", "MAP", "prior")}) == 3
    assert styles["95% interval"]["custom.fillBelowTo"] in colours.keys() - {"95% interval"}
