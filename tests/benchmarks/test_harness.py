import pytest

from benchmarks import events, peeking
from benchmarks.harness import Harness
from benchmarks.systems import Work, ours, peer

pytestmark = pytest.mark.slow


def test_a_race_times_its_systems_and_refuses_wrong_counts():
    trials = events.trials(5_000)
    with Harness(rounds=1) as bench, bench.file(trials) as path:
        work = Work(path, len(trials), events.rate_counts(trials))
        results = bench.race({"ours": lambda: ours(work), "loop": lambda: peer("file_loop", work)})
        with pytest.raises(RuntimeError, match=r"stream-bayes counted .* and the events hold"):
            ours(work._replace(counts=events.rate_counts(trials[1:])))

    assert all(run.speed > 0 and run.counts == work.counts for [run] in results.values())


def test_watching_fools_the_chance_to_beat_control_but_not_the_verdict():
    [(by_verdict, by_chance)] = peeking.watch(200, [0.05, 0.05], [50_000], peeking.any_winner)

    assert 0 < by_verdict < 0.07
    assert by_chance > 0.5
