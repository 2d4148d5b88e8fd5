import re

from deploy.grafana.__main__ import FOLDER, generated
from tests.deploy.stack import DASHBOARDS, variables_of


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
