import pytest

ESTIMATES, CHOOSE = "/v1/models/payments/estimates", "/v1/models/payments/choose"


def rows_of(populated, query=""):
    return populated.get(f"/v1/report?model=payments&{query}").json()["models"]["payments"]["rows"]


def test_estimates_are_the_reports_rows_seen_or_not(populated):
    groups = [{"provider": name} for name in ("d", "new", "a")]
    d, new, a = populated.post(ESTIMATES, json={"groups": groups}).json()["rows"]
    assert [a, d] == rows_of(populated)[::3]
    assert (new["group"], new["trials"], new["prior_weight"]) == (groups[1], 0, 1)


def test_a_choice_has_its_draws_best_first(populated):
    groups = [{"provider": name} for name in "abcde"]
    rows = populated.post(CHOOSE, json={"groups": groups, "top": 3}).json()["rows"]
    assert 1 >= rows[0]["draw"] > rows[1]["draw"] > rows[2]["draw"] > 0
    assert len(rows) == 3
    assert len(populated.post(CHOOSE, json={"groups": groups}).json()["rows"]) == 1


@pytest.mark.parametrize(
    ("query", "names"),
    [("sort=trials", "dbca"), ("top=2", "db"), ("sort=low&bottom=1", "a"), ("search=C", "c")],
)
def test_the_report_ranks_and_searches(populated, query, names):
    assert "".join(row["group"]["provider"] for row in rows_of(populated, query)) == names


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (ESTIMATES, {"groups": [{"provder": "a"}]}, 422, 'Did you mean "provider"'),
        (ESTIMATES, {"groups": [{"provider": "a"}] * 10_001}, 413, "at most 10,000"),
        (ESTIMATES, {"group": []}, 422, 'Did you mean "groups"'),
        (CHOOSE, {"groups": [], "top": 0}, 422, "top"),
        ("/v1/models/routing/estimates", {"groups": []}, 404, "no rate"),
        ("/v1/report?sort=mapp", None, 422, 'Did you mean "map"'),
    ],
)
def test_a_wrong_request_is_refused_with_the_way_out(populated, path, body, status, words):
    answer = populated.request("POST" if body else "GET", path, json=body)
    assert answer.status_code == status
    assert words in answer.json()["error"]
