import numpy as np
import pytest

from stream_bayes.stats.classifier import naive_bayes as nb


@pytest.mark.parametrize(("count", "smoothing"), [(0, 1e-9), (2.0**53, 1e9), (0, 0), (3, 0)])
def test_a_long_events_log_counts_add_up_without_overflow(count, smoothing):
    sums = nb.summed_logs(np.full((1, 1_003), float(count + smoothing)), np.array([0, 1_000]))
    one = nb.log_count(np.float64(count + smoothing))
    assert sums[0] == pytest.approx([1_000 * one, 3 * one])
